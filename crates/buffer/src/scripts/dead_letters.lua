-- ARGV: how many at most. Gives each document with its cause.
local letters = {}
for at, document in ipairs(redis.call('SRANDMEMBER', dead, ARGV[1])) do
  letters[at] = { document, redis.call('HGET', causes, redis.sha1hex(document)) or '' }
end
return letters
