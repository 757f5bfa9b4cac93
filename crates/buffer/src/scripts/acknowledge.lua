-- ARGV: documents, each followed by its delivery and by the reason why it cannot be written, which is empty
-- if it was written.
for at = 1, #ARGV, 3 do
  local document, delivery, cause = ARGV[at], ARGV[at + 1], ARGV[at + 2]
  local digest = redis.sha1hex(document)
  -- Otherwise another drain has acknowledged it, and what is here now was pushed since.
  if redis.call('HGET', deliveries, digest) == delivery then
    redis.call('HDEL', deliveries, digest)
    redis.call('ZREM', taken, document)
    -- It is back there if its hold ran out.
    redis.call('SREM', waiting, document)
    redis.call('SADD', slots, string.match(delivery, '%S+'))
    if cause ~= '' then
      redis.call('SADD', dead, document)
      redis.call('HSET', causes, digest, cause)
    end
  end
end
