-- The queue's operations, each atomic. base.py states what they promise, and docs/queue.md lists the keys.
-- ARGV holds the operation's name, the settings and the arguments as JSON, and then the stored text of any jobs.
local prefix = KEYS[1] .. ':'
local settings, args = cjson.decode(ARGV[2]), cjson.decode(ARGV[3])
local clock = redis.call('TIME') -- one clock for the whole fleet
local now = clock[1] + clock[2] / 1e6

local STATES = { 'queued', 'leased', 'done', 'over-budget', 'set-aside' }
local ARRIVALS = 1e11 -- a place in line is a priority and an arrival number, in the 53 bits that a score keeps

local function call(command, name, ...)
  return redis.call(command, prefix .. name, ...)
end

-- Redis would cut a number in a reply down to an integer.
local function exact(number)
  return string.format('%.17g', number)
end

local function count(name, amount)
  if amount > 0 then call('HINCRBY', 'counts', name, amount) end
end

-- Jobs

local function load(key)
  local row = call('HMGET', 'job:' .. key, 'state', 'place', 'created', 'token', 'usd', 'digest', 'failures')
  return {
    key = key, state = row[1], place = row[2], created = row[3], token = row[4],
    usd = tonumber(row[5]), digest = row[6], failures = tonumber(row[7]) or 0,
  }
end

local function leave_state(job)
  call('ZREM', 'line:' .. job.state, job.key)
  call('ZREM', 'age:' .. job.state, job.key)
  if job.state == 'leased' then call('ZREM', 'deadlines', job.key) end
  if job.state == 'over-budget' then call('ZREM', 'prices', job.key) end
end

local function move(job, state, ...)
  leave_state(job)
  call('HSET', 'job:' .. job.key, 'state', state, ...)
  call('ZADD', 'line:' .. state, job.place, job.key)
  call('ZADD', 'age:' .. state, job.created, job.key)
end

local function disown_digest(job)
  if job.digest then
    call('HDEL', 'twins', job.digest)
    call('HDEL', 'job:' .. job.key, 'digest')
  end
end

local function delete(job)
  leave_state(job)
  disown_digest(job)
  call('ZREM', 'arrivals', job.key)
  call('DEL', 'job:' .. job.key)
end

local function release(job, problem)
  disown_digest(job)
  call('HDEL', 'job:' .. job.key, 'token')
  if problem then
    local failures = job.failures + 1
    move(job, failures >= settings.max_failures and 'set-aside' or 'queued', 'failures', failures, 'problem', problem)
  else
    move(job, 'queued')
  end
end

local function first(name, how_many)
  return how_many > 0 and call('ZRANGE', name, 0, how_many - 1) or {}
end

local function up_to(name, score)
  return call('ZRANGEBYSCORE', name, '-inf', score, 'LIMIT', 0, settings.sweep)
end

-- Enforces retention and the limit. Dropping a job that is done is no loss.
local function tidy()
  local expired, shed = 0, 0
  local function delete_all(keys, state)
    for _, key in ipairs(keys) do delete(load(key)) end
    return state == 'done' and 0 or #keys
  end
  for _, state in ipairs(STATES) do
    if state ~= 'leased' then
      expired = expired + delete_all(up_to('age:' .. state, now - settings.retention), state)
      local excess = math.min(call('ZCARD', 'line:' .. state) - settings.limit, settings.sweep + #ARGV)
      if excess > 0 then
        local last = state == 'done' and first('age:done', excess) or call('ZRANGE', 'line:' .. state, -excess, -1)
        shed = shed + delete_all(last, state)
      end
    end
  end
  count('lost/expired', expired)
  count('lost/shed', shed)
  return { expired, shed }
end

-- The ledger

local function totals()
  local row = call('HMGET', 'totals', 'production', 'spent', 'marked')
  return tonumber(row[1]) or 0, tonumber(row[2]) or 0, tonumber(row[3]) or 0
end

local function record(more_production, more_spent)
  if more_production == 0 and more_spent == 0 then return end
  local production, spent, marked = totals()
  if marked <= now - settings.grain then
    marked = now
    call('ZADD', 'marks', now, exact(now) .. ' ' .. exact(production) .. ' ' .. exact(spent))
    call('ZREMRANGEBYSCORE', 'marks', '-inf', now - settings.ledger_seconds)
  end
  call('HSET', 'totals', 'production', production + more_production, 'spent', spent + more_spent, 'marked', marked)
end

local function balance(window)
  local production, spent = totals()
  local function mark(since)
    local found = call('ZRANGEBYSCORE', 'marks', since, '+inf', 'LIMIT', 0, 1)[1]
    if found then return string.match(found, ' (%S+) (%S+)') end
    return production, spent
  end
  local production_before = mark(now - window)
  local _, spent_before = mark(now - window - settings.grain)
  local reserved = 0
  for _, key in ipairs(call('ZRANGE', 'deadlines', 0, -1)) do
    reserved = reserved + call('HGET', 'job:' .. key, 'usd')
  end
  return production - production_before, spent - spent_before, reserved
end

-- Charges are remembered in two sets. When the newer holds a whole window, the older goes.
local function new_charges(charges)
  local usd = 0
  for key, amount in pairs(charges) do
    if call('SISMEMBER', 'charges:older', key) == 0 and call('SADD', 'charges', key) == 1 then usd = usd + amount end
  end
  if call('SCARD', 'charges') >= settings.resend_window then
    call('UNLINK', 'charges:older')
    call('RENAME', 'charges', prefix .. 'charges:older')
  end
  return usd
end

-- Operations

local operations = {}

function operations.put()
  -- Redis checks its memory limit only at a script's first write, so that write must be one that it can refuse.
  local arrival = call('HINCRBY', 'totals', 'arrivals', #args.jobs) - #args.jobs
  local created = exact(now)
  for i, job in ipairs(args.jobs) do
    local key = job[1]
    if call('ZADD', 'arrivals', 'NX', arrival + i, key) == 1 then
      local place = exact(arrival + i - job[2] * ARRIVALS)
      call('HSET', 'job:' .. key, 'state', 'queued', 'place', place, 'created', created, 'job', ARGV[3 + i])
      call('ZADD', 'line:queued', place, key)
      call('ZADD', 'age:queued', created, key)
    end
  end
  record(new_charges(args.charges), 0)
  return tidy()
end

function operations.lease()
  for _, key in ipairs(up_to('deadlines', now)) do
    local job = load(key)
    release(job, settings.lease_expired)
    record(0, job.usd)
  end
  local lost = tidy()
  local production, spent, reserved = balance(settings.window)
  local allowance = settings.budget * production + settings.rounding
  for _, key in ipairs(up_to('prices', allowance)) do move(load(key), 'queued') end

  local leased, needs = {}, false
  for _, key in ipairs(first('line:queued', args.offered)) do
    local offer = args.offers[key]
    if #leased == args.count or not offer then break end
    local twin = call('HGET', 'twins', offer[2])
    local usd, left = twin and 0 or offer[1], allowance - spent - reserved
    if usd == 0 or usd <= left then
      move(load(key), 'leased', 'token', args.token, 'usd', usd)
      call('ZADD', 'deadlines', now + settings.lease_seconds, key)
      if not twin then
        call('HSET', 'twins', offer[2], key)
        call('HSET', 'job:' .. key, 'digest', offer[2])
      end
      reserved = reserved + usd
      table.insert(leased, { key, twin or '' })
    elseif usd > allowance and args.cheapest > 0 and args.cheapest <= left then
      move(load(key), 'over-budget', 'usd', usd)
      call('ZADD', 'prices', usd, key)
    else
      needs = exact(usd)
      break
    end
  end
  local head = first('line:queued', 2 * args.count)
  return { leased, head, needs, { exact(production), exact(spent), exact(reserved) }, lost }
end

function operations.renew()
  for key, token in pairs(args.tokens) do
    if load(key).token == token then call('ZADD', 'deadlines', 'XX', now + settings.lease_seconds, key) end
  end
end

function operations.settle()
  local held, spent = {}, 0
  for i, each in ipairs(args.settlements) do
    local job = load(each.key)
    held[i] = job.token == each.token and 1 or 0
    if held[i] == 1 and job.state == 'leased' then
      if each.result == cjson.null then
        release(job, each.problem ~= cjson.null and each.problem)
      else
        move(job, 'done', 'result', each.result)
        if not each.reusable then disown_digest(job) end
      end
      spent = spent + each.usd
      for _, name in ipairs(each.counts) do count(name, 1) end
    end
  end
  record(0, spent)
  return held
end

function operations.get()
  local rows = {}
  for i, key in ipairs(args.keys) do
    rows[i] = call('HMGET', 'job:' .. key, 'state', 'created', 'failures', 'problem', 'result', 'job')
  end
  return rows
end

function operations.page()
  local page = call('ZRANGEBYSCORE', 'arrivals', args.after + 1, '+inf', 'LIMIT', 0, settings.sweep)
  local keys = {}
  for _, key in ipairs(page) do
    if string.find(key, args.containing, 1, true) and (args.state == cjson.null or load(key).state == args.state) then
      table.insert(keys, key)
    end
  end
  return { keys, #page > 0 and tonumber(call('ZSCORE', 'arrivals', page[#page])) }
end

function operations.retry()
  local retried = 0
  for _, key in ipairs(args.keys) do
    local job = load(key)
    if job.state and job.state ~= 'queued' and job.state ~= 'leased' then
      call('HDEL', 'job:' .. key, 'failures', 'problem', 'result')
      release(job)
      retried = retried + 1
    end
  end
  return retried
end

function operations.remove()
  local removed = 0
  for _, key in ipairs(args.keys) do
    local job = load(key)
    if job.state and job.state ~= 'leased' then
      delete(job)
      if job.state ~= 'done' then count('lost/purged', 1) end
      removed = removed + 1
    end
  end
  return removed
end

function operations.balance()
  local production, spent, reserved = balance(args.window)
  return { exact(production), exact(spent), exact(reserved) }
end

function operations.snapshot()
  local states = {}
  for i, state in ipairs(STATES) do
    local oldest = call('ZRANGE', 'age:' .. state, 0, 0, 'WITHSCORES')[2] or now
    states[i] = { state, call('ZCARD', 'age:' .. state), exact(math.max(0, now - oldest)) }
  end
  return { states, call('HGETALL', 'counts'), call('GET', 'worker') }
end

function operations.report()
  call('SET', 'worker', args.status)
end

local version = call('GET', 'version')
if not version then return redis.error_reply('NOQUEUE there is no queue') end
if version ~= tostring(settings.version) then return redis.error_reply('QUEUEVERSION ' .. version) end
return operations[ARGV[1]]()
