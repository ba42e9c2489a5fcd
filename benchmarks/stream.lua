-- For wrk: posts a file's lines in order, so many to a request, after skipping some.
-- It prints the events stored a second, the lines sent, and the number of answers that were not clean.
local threads, lines, size = {}, nil, 1
sent, stored, failures = 0, 0, 0

function setup(thread)
  table.insert(threads, thread)
end

function init(arguments)
  lines, size = io.lines(arguments[1]), tonumber(arguments[2])
  for _ = 1, tonumber(arguments[3]) do
    lines()
  end
end

function request()
  local body = {}
  for number = 1, size do
    body[number] = assert(lines(), "the file is too short")
  end
  sent = sent + size
  return wrk.format("POST", nil, nil, table.concat(body, "\n"))
end

function response(status, _, body)
  stored = stored + tonumber(body:match('"stored":(%d+)') or 0)
  if status ~= 200 then
    failures = failures + 1
  end
end

function done(summary)
  local thread = threads[1]
  print(thread:get("stored") / summary.duration * 1e6, thread:get("sent"), thread:get("failures"))
end
