return { redis.call('SCARD', waiting), redis.call('ZCARD', taken), redis.call('SCARD', dead) }
