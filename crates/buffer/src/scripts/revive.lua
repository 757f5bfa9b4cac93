-- Gives how many dead letters are waiting again.
local documents = redis.call('SMEMBERS', dead)
redis.call('DEL', dead, causes)
for _, document in ipairs(documents) do
  redis.call('SADD', waiting, document)
end
return #documents
