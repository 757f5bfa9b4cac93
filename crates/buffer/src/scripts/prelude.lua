-- Every script starts with this. A document moves from one key to another within one script, so it is
-- always in one of them. Each move removes first: Redis lets a script that began so go on when its
-- memory is full, and a full Redis must still drain.
local waiting, taken, dead, causes, deliveries, slots, collections = unpack(KEYS)

-- By Redis's clock, so that those of the drains do not matter.
local function milliseconds()
  local time = redis.call('TIME')
  return time[1] * 1000 + math.floor(time[2] / 1000)
end

