-- ARGV: how many documents at most, for how long they are held, and a text that is never used again.
-- Gives each document with its delivery, `SLOT ID`. One that was abandoned keeps the delivery that it had.
local now = milliseconds()
for _, abandoned in ipairs(redis.call('ZRANGEBYSCORE', taken, '-inf', now, 'LIMIT', 0, 1000)) do
  redis.call('ZREM', taken, abandoned)
  redis.call('SADD', waiting, abandoned)
end
local result = {}
for at, document in ipairs(redis.call('SPOP', waiting, ARGV[1])) do
  redis.call('ZADD', taken, now + ARGV[2], document)
  local digest, id = redis.sha1hex(document), ARGV[3] .. '-' .. at
  local delivery = redis.call('HGET', deliveries, digest)
  if not delivery then
    delivery = (redis.call('SPOP', slots) or id) .. ' ' .. id
    redis.call('HSET', deliveries, digest, delivery)
  end
  result[at] = { document, delivery }
end
return result
