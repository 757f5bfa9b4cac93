-- ARGV: documents, each followed by the reason why it cannot be written, which is empty if it was written.
for at = 1, #ARGV, 2 do
  local document, cause = ARGV[at], ARGV[at + 1]
  redis.call('ZREM', taken, document)
  -- It is back there if its hold ran out.
  redis.call('SREM', waiting, document)
  if cause ~= '' then
    redis.call('SADD', dead, document)
    redis.call('HSET', causes, redis.sha1hex(document), cause)
  end
end
