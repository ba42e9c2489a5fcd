-- For wrk: posts its arguments in turn, and counts the answers that are not clean.
local requests, turn, threads = {}, 0, {}
failures = 0

function setup(thread)
  table.insert(threads, thread)
end

function init(bodies)
  wrk.headers["Content-Type"] = "application/json"
  for number, body in ipairs(bodies) do
    requests[number] = wrk.format("POST", nil, nil, body)
  end
end

function request()
  turn = turn % #requests + 1
  return requests[turn]
end

function response(status, _, body)
  if status ~= 200 or body:find('"errors":', 1, true) then
    failures = failures + 1
  end
end

function done(summary)
  local errors = summary.errors
  local failed = errors.connect + errors.read + errors.write + errors.timeout
  for _, thread in ipairs(threads) do
    failed = failed + thread:get("failures")
  end
  print(summary.requests / summary.duration * 1e6, failed)
end
