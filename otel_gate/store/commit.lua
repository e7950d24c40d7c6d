-- Applies a transaction's writes, unless something that it relied on has changed.
-- ARGV: the number of checks; a command, a key and the expected reply's SHA-1 for each; then the writes, each as
-- its number of words and the words.
local at = 2
for _ = 1, tonumber(ARGV[1]) do
  if redis.sha1hex(tostring(redis.call(ARGV[at], ARGV[at + 1]) or '')) ~= ARGV[at + 2] then return 0 end
  at = at + 3
end
while at <= #ARGV do
  local words = tonumber(ARGV[at])
  local reply = redis.call(unpack(ARGV, at + 1, at + words))
  if ARGV[at + 1] == 'HINCRBYFLOAT' and reply == '0' then redis.call('HDEL', ARGV[at + 2], ARGV[at + 3]) end
  at = at + words + 1
end
return 1
