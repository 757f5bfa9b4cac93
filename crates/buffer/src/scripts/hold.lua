-- ARGV: for how much longer they are held, documents.
local deadline = milliseconds() + ARGV[1]
for at = 2, #ARGV do
  if redis.call('ZREM', taken, ARGV[at]) == 1 then
    redis.call('ZADD', taken, deadline, ARGV[at])
  end
end
