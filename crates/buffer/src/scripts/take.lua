-- ARGV: how many documents at most, and for how long they are held. Gives them.
local now = milliseconds()
for _, abandoned in ipairs(redis.call('ZRANGEBYSCORE', taken, '-inf', now, 'LIMIT', 0, 1000)) do
  redis.call('ZREM', taken, abandoned)
  redis.call('SADD', waiting, abandoned)
end
local documents = redis.call('SPOP', waiting, ARGV[1])
for _, document in ipairs(documents) do
  redis.call('ZADD', taken, now + ARGV[2], document)
end
return documents
