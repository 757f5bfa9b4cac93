-- ARGV: a document and its delivery. Gives whether that is still to be acknowledged.
return redis.call('HGET', deliveries, redis.sha1hex(ARGV[1])) == ARGV[2]
