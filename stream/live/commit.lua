-- One batch's state and outbox, together or not at all. Each patient is guarded by the revision that was read.
-- The first write is a SET, which Redis refuses when it is full; once a script has written, it runs to its end.
-- KEYS: format, offsets, outbox, this commit's letters.
-- ARGV: expected format, commit id, lease end, all-or-none flag, then for `n` partitions: name, floor and new offset,
-- then for each patient: chart key, expected revision, how many arguments follow, and commands as (length, words...).
-- Returns the positions of the patients whose revision had changed.
if redis.call('GET', KEYS[1]) ~= ARGV[1] then
  return redis.error_reply('STATELOST')
end
local first_patient = 6 + 3 * tonumber(ARGV[5])
for i = 6, first_patient - 1, 3 do
  -- Kafka's offsets are acknowledged only after they are written here. If Redis is behind them, it has lost writes.
  if tonumber(redis.call('HGET', KEYS[2], ARGV[i]) or 0) < tonumber(ARGV[i + 1]) then
    return redis.error_reply('STATELOST')
  end
end

if ARGV[4] == '1' then
  local i = first_patient
  while i <= #ARGV do
    if redis.call('GETRANGE', ARGV[i], 0, 15) ~= ARGV[i + 1] then
      return {0}
    end
    i = i + 3 + tonumber(ARGV[i + 2])
  end
end

local changed, position, i = {}, 0, first_patient
while i <= #ARGV do
  local finish = i + 3 + tonumber(ARGV[i + 2])
  if redis.call('GETRANGE', ARGV[i], 0, 15) == ARGV[i + 1] then
    i = i + 3
    while i < finish do
      local length = tonumber(ARGV[i])
      redis.call(unpack(ARGV, i + 1, i + length))
      i = i + length + 1
    end
  else
    changed[#changed + 1] = position
  end
  i, position = finish, position + 1
end

if redis.call('EXISTS', KEYS[4]) == 1 then
  redis.call('ZADD', KEYS[3], ARGV[3], ARGV[2])
end
if #changed == 0 then
  for j = 6, first_patient - 1, 3 do
    if tonumber(redis.call('HGET', KEYS[2], ARGV[j]) or 0) < tonumber(ARGV[j + 2]) then
      redis.call('HSET', KEYS[2], ARGV[j], ARGV[j + 2])
    end
  end
end
return changed
