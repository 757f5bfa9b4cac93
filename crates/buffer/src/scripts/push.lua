-- ARGV: the namespace, the cap, documents. Gives how many were new, or nil if they do not all fit.
local new = {}
for at = 3, #ARGV do
  if redis.call('SISMEMBER', waiting, ARGV[at]) == 0 and not redis.call('ZSCORE', taken, ARGV[at]) then
    new[#new + 1] = ARGV[at]
  end
end
if #new > 0 and redis.call('SCARD', waiting) + redis.call('ZCARD', taken) + #new > tonumber(ARGV[2]) then
  return nil
end
redis.call('SADD', collections, ARGV[1])
local added = 0
for _, document in ipairs(new) do
  added = added + redis.call('SADD', waiting, document)
end
return added
