-- The action `lua.quorate`, which asks Quorate about a request. Its settings are in haproxy.cfg.
--
-- An admission sets txn.quorate_admitted, and a refusal goes to the client as it is. With no
-- answer it does neither, and the next rule in haproxy.cfg gives a 503.

-- luacheck: read globals core

-- Longer than any `wait`, so that the backend's own timeouts end a call.
local TIMEOUT_MS = 70000

local NOT_PASSED_ON = { ["connection"] = true, ["content-length"] = true, ["transfer-encoding"] = true }

-- HAProxy numbers a header's values from 0.
local function first(headers, name)
  return headers[name] and headers[name][0]
end

local function question(txn)
  local request = txn.http:req_get_headers()
  local headers = {
    ["quorate-token"] = { txn:get_var("proc.quorate_token") },
    ["x-forwarded-method"] = { txn.f:method() },
    ["x-forwarded-uri"] = { txn.f:path() },
    ["x-forwarded-for"] = { txn.f:src() },
    ["x-forwarded-content-length"] = { first(request, "content-length") },
  }
  for name in txn:get_var("proc.quorate_keys"):lower():gmatch("%S+") do
    headers[name] = { first(request, name) }
  end
  return headers
end

local function admit(txn, answer)
  for name, values in pairs(answer.headers) do
    -- `true` skips the variables that haproxy.cfg never reads.
    txn:set_var("txn.quorate." .. name:gsub("%W", "_"), values[0], true)
  end
  local reservation = first(answer.headers, "quorate-reservation")
  if reservation then
    txn.http:req_set_header("quorate-reservation", reservation)
  end
  txn:set_var("txn.quorate_admitted", true)
end

local function refuse(txn, answer)
  local reply = txn:reply({ status = answer.status, body = answer.body })
  for name, values in pairs(answer.headers) do
    if not NOT_PASSED_ON[name] then
      reply:add_header(name, values[0])
    end
  end
  txn:done(reply)
end

core.register_action("quorate", { "http-req" }, function(txn)
  local answer = core.httpclient():get({
    url = txn:get_var("proc.quorate_url"),
    headers = question(txn),
    timeout = TIMEOUT_MS,
  })
  if answer.status == 200 then
    admit(txn, answer)
  elseif first(answer.headers or {}, "content-type") == "application/json" then
    refuse(txn, answer)
  end
end)
