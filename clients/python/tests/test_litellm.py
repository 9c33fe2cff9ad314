"""The real LiteLLM proxy, in front of a stand-in model. The prompt says what the model does."""

import json
import shutil
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from http.client import HTTPConnection
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
from nodes import wait_for
from support import TESTS, call, charged, environment, opened, serving, settled

# In millionths of a dollar for each token.
INPUT_PRICE, OUTPUT_PRICE = 2, 10
USAGE = {"prompt_tokens": 50, "completion_tokens": 10, "total_tokens": 60}
PRICE = 50 * INPUT_PRICE + 10 * OUTPUT_PRICE
CHAT = "/v1/chat/completions"
GEMINI = "/gemini/v1beta/models/gemini-2.5-flash:generateContent"
# What the proxy would otherwise fetch from the internet.
DOWNLOADS = [
    "MODEL_COST_MAP",
    "ANTHROPIC_BETA_HEADERS",
    "AUTOROUTER_PRESETS",
    "BLOG_POSTS",
    "POLICY_TEMPLATES",
]


def response(name):
    usage = {"input_tokens": 50, "output_tokens": 10, "total_tokens": 60}
    done = {"object": "response", "created_at": 1, "status": "completed", "output": []}
    return {"id": name, "model": "stand-in", "background": "job" in name, "usage": usage, **done}


class Model(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    calls = 0
    may_go_on = threading.Semaphore(0)

    def do_POST(self):
        Model.calls += 1
        asked = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        prompt = json.dumps(asked.get("messages"))
        usage = dict.fromkeys(USAGE, 0) if "nothing" in prompt else USAGE
        head = {"id": f"chatcmpl-{Model.calls}", "created": 1, "model": asked.setdefault("model")}
        if "slow" in prompt:
            Model.may_go_on.acquire(timeout=60)
        if "fail" in prompt or asked["model"] == "broken":
            self.answer(500, {"error": {"message": "the model failed"}})
        elif self.path.endswith("/embeddings"):
            data = [{"object": "embedding", "index": 0, "embedding": [0.5]}]
            usage = {"prompt_tokens": 50, "total_tokens": 50}
            self.answer(200, {**head, "object": "list", "data": data, "usage": usage})
        elif ":generateContent" in self.path:
            said = {"content": {"role": "model", "parts": [{"text": "hi"}]}, "finishReason": "STOP"}
            usage = {"promptTokenCount": 50, "candidatesTokenCount": 10, "totalTokenCount": 60}
            self.answer(200, {"candidates": [said], "usageMetadata": usage})
        elif self.path.endswith("/responses"):
            is_job = asked.get("background", False)
            job = {"status": "queued", "usage": None} if is_job else {}
            self.answer(200, response(f"resp_{'job' if is_job else 'now'}{Model.calls}") | job)
        elif asked.get("stream"):
            with suppress(ConnectionError):
                self.stream(head | {"object": "chat.completion.chunk"}, prompt, usage)
        else:
            message = {"role": "assistant", "content": "hello"}
            choices = [{"index": 0, "message": message, "finish_reason": "stop"}]
            self.answer(200, {**head, "choices": choices, "usage": usage})

    def do_GET(self):
        self.answer(200, response(self.path.rpartition("/")[2]))

    def answer(self, status, body):
        content = json.dumps(body).encode()
        self.send_response(status)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(content)))
        self.end_headers()
        self.wfile.write(content)

    def stream(self, head, prompt, usage):
        def send(text):
            self.wfile.write(b"%x\r\n%b\r\n" % (len(text), text.encode()))

        def event(**fields):
            send(f"data: {json.dumps(head | fields)}\n\n")

        self.close_connection = True
        self.send_response(200)
        self.send_header("Content-Type", "text/event-stream")
        self.send_header("Transfer-Encoding", "chunked")
        self.send_header("Connection", "close")
        self.end_headers()
        if "late" in prompt:
            Model.may_go_on.acquire(timeout=60)
        # Each of these words is one token.
        for _ in range(5):
            event(choices=[{"index": 0, "delta": {"role": "assistant", "content": " word"}}])
        if "stall" in prompt:
            self.rfile.read(1)
        elif "break" in prompt:
            Model.may_go_on.acquire(timeout=60)
        else:
            event(choices=[{"index": 0, "delta": {}, "finish_reason": "stop"}])
            event(choices=[], usage=usage)
            send("data: [DONE]\n\n")
            send("")

    def log_message(self, *_):
        pass


@pytest.fixture(scope="module")
def proxy(cluster, tmp_path_factory):
    home = tmp_path_factory.mktemp("litellm")
    with ThreadingHTTPServer(("127.0.0.1", 0), Model) as model:
        threading.Thread(target=model.serve_forever, daemon=True).start()
        params = {
            "model": "hosted_vllm/stand-in",
            "api_base": f"http://127.0.0.1:{model.server_port}/v1",
            "api_key": "none",
            "input_cost_per_token": INPUT_PRICE / 1e6,
            "output_cost_per_token": OUTPUT_PRICE / 1e6,
        }
        others = {
            "broken": "hosted_vllm/broken",
            "own": "hosted_vllm/own",
            "jobs": "openai/stand-in",
        }
        models = dict.fromkeys(["big", "rare", "spare"], params["model"]) | others
        cache = {"cache": True, "cache_params": {"type": "local", "mode": "default_off"}}
        config = {
            "model_list": [
                {
                    "model_name": name,
                    "litellm_params": params | {"model": it},
                    "model_info": {"id": f"id-of-{name}"},
                }
                for name, it in models.items()
            ],
            "litellm_settings": {"callbacks": "quorate.litellm.limiter", "telemetry": False}
            | cache,
            "router_settings": {
                "num_retries": 0,
                "disable_cooldowns": True,
                "fallbacks": [{"broken": ["spare"]}],
                "model_group_alias": {"alias": "own"},
            },
            "general_settings": {
                "custom_auth": "litellm_auth.authenticate",
                "master_key": "sk-only-for-this-test-0123456789",
            },
        }
        (home / "config.yaml").write_text(json.dumps(config))
        shutil.copy(TESTS / "apps/litellm_auth.py", home)
        command = ["-c", "from litellm import run_server; run_server()", "--telemetry=False"]
        command += [f"--config={home}/config.yaml", "--host=127.0.0.1", "--port={port}"]
        env = environment(cluster, **{f"LITELLM_LOCAL_{it}": "True" for it in DOWNLOADS})
        for provider in ("GEMINI", "OPENAI"):
            env[f"{provider}_API_BASE"] = f"http://127.0.0.1:{model.server_port}"
            env[f"{provider}_API_KEY"] = "none"
        with serving(command, env) as address:
            yield address
        model.shutdown()


@pytest.fixture
def team(account):
    return account


def chat(prompt="hello", **more):
    messages = [{"role": "user", "content": prompt}]
    return {"model": "big", "messages": messages, "max_tokens": 20, **more}


def key(name):
    return {"Authorization": f"Bearer sk-{name}", "Content-Type": "application/json"}


def override(cluster, name, limit, **keys):
    cluster.call("PUT", f"/v1/overrides/{name}", {"keys": keys, "limit": limit})


def bill(cluster, team):
    """The amounts of the team's charges, once it holds nothing. They add up to its budget's use."""
    spent = settled(cluster, "team_budget", team=team)
    amounts = [it["amounts"] for it in cluster.get("/v1/charges", account=team)["charges"]]
    assert sum(it["micro_usd"] for it in amounts) == spent
    return amounts


def requests(cluster, team):
    return cluster.get("/v1/usage/team_requests", team=team)["used"]


def test_a_team_stops_at_its_budget(cluster, proxy, team):
    override(cluster, "team_budget", 5 * PRICE + 100, team=team)
    before, statuses = Model.calls, []
    for number in range(7):
        answer = call(proxy, "POST", CHAT, chat(), key(f"{team}:{number}"))
        statuses.append(answer.status)
        settled(cluster, "team_budget", team=team)
    assert statuses == [200] * 5 + [402] * 2
    assert "team_budget" in answer.text
    assert int(answer.headers["Retry-After"]) > 0
    assert Model.calls - before == 5
    assert charged(cluster, "team_budget", team=team) == (5 * PRICE, 0)
    assert call(proxy, "POST", CHAT, chat(), key(f"{team}.other")).status == 200


def test_calls_at_once_with_one_id_stay_within_the_budget(cluster, proxy, team):
    override(cluster, "team_budget", 5 * PRICE + 100, team=team)
    headers = key(team) | {"x-litellm-call-id": "the-same"}
    with ThreadPoolExecutor(20) as pool:
        answers = list(pool.map(lambda _: call(proxy, "POST", CHAT, chat(), headers), range(20)))
    assert sorted(answer.status for answer in answers) == [200] * 5 + [402] * 15
    assert [it["micro_usd"] for it in bill(cluster, team)] == [PRICE] * 5


def test_a_call_cannot_end_the_hold_of_another_with_its_id(cluster, proxy, team):
    headers, before = key(team) | {"x-litellm-call-id": "the-same"}, Model.calls
    with ThreadPoolExecutor() as pool:
        slow = pool.submit(call, proxy, "POST", CHAT, chat("slow", max_tokens=500), headers)
        wait_for("the model to be called", lambda: Model.calls > before)
        _, held = charged(cluster, "team_budget", team=team)
        assert call(proxy, "POST", CHAT, chat("fail"), headers).status == 500
        assert call(proxy, "POST", CHAT, chat(model="big,rare"), headers).status == 400
        assert call(proxy, "POST", CHAT, chat(), headers).status == 200
        wait_for("its charge", lambda: charged(cluster, "team_budget", team=team)[0])
        standing = charged(cluster, "team_budget", team=team)
        Model.may_go_on.release()
        assert standing == (PRICE, held)
        assert slow.result().status == 200
    assert settled(cluster, "team_budget", team=team) == 2 * PRICE


@pytest.mark.parametrize(
    ("path", "body"),
    [
        (GEMINI, {"contents": [{"parts": [{"text": "hello"}]}]}),
        ("/gemini/v1beta/cachedContents", {"model": 7}),
        ("/v1/moderations", {"input": "hello"}),
        ("/v1/images/generations", {"model": "openai/unpriced", "prompt": ""}),
    ],
    ids=["a model in the path", "a model that is no text", "no model", "no price"],
)
def test_a_spent_budget_refuses_every_kind_of_call(cluster, proxy, team, path, body):
    override(cluster, "team_budget", PRICE, team=team)
    assert call(proxy, "POST", CHAT, chat(max_tokens=1), key(team)).status == 200
    assert settled(cluster, "team_budget", team=team) == PRICE
    before, headers = Model.calls, key(team) | {"x-goog-api-key": f"sk-{team}"}
    assert call(proxy, "POST", path, body, headers).status == 402
    assert Model.calls == before


def test_a_providers_own_route_is_charged_to_the_model_in_its_path(cluster, proxy, team):
    asked = {"contents": [{"parts": [{"text": "hello"}]}], "model": "big"}
    headers = {"x-goog-api-key": f"sk-{team}"}
    assert call(proxy, "POST", GEMINI, asked, key(team) | headers).status == 200
    [amounts] = bill(cluster, team)
    assert (amounts["input_tokens"], amounts["output_tokens"]) == (50, 10)
    assert amounts["micro_usd"] > 0
    assert charged(cluster, "output", account=team, model="gemini-2.5-flash") == (10, 0)
    assert requests(cluster, team) == 1


@pytest.mark.parametrize("name", ["alias", "id-of-own", "hosted_vllm/own"])
def test_a_model_counts_under_its_own_name_however_it_is_asked_for(cluster, proxy, team, name):
    assert call(proxy, "POST", CHAT, chat(model=name), key(team)).status == 200
    assert settled(cluster, "output", account=team, model="own") == 10


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize("path", [CHAT, "/v1/messages"])
def test_a_fallback_has_the_limits_of_the_model_that_answers(cluster, proxy, team, path, stream):
    asked = chat(model="broken", stream=stream)
    override(cluster, "model_budget", 1 << 30, model="spare")
    assert call(proxy, "POST", path, asked, key(team)).status == 200
    assert settled(cluster, "team_budget", team=team) == PRICE
    assert charged(cluster, "output", account=team, model="spare") == (10, 0)
    override(cluster, "model_budget", 1, model="spare")
    before = Model.calls
    assert call(proxy, "POST", path, asked, key(team)).status != 200
    assert Model.calls == before + 1
    assert settled(cluster, "team_budget", team=team) == PRICE


def test_an_answer_from_the_cache_is_free(cluster, proxy, team):
    asked, answers = chat(team, cache={"use-cache": True}), []

    def is_cached():
        before = Model.calls
        answers.append(call(proxy, "POST", CHAT, asked, key(team)).status)
        return Model.calls == before

    wait_for("a hit", is_cached)
    assert set(answers) == {200}
    assert settled(cluster, "team_budget", team=team) == (len(answers) - 1) * PRICE
    assert requests(cluster, team) == len(answers)


@pytest.mark.parametrize("background", [False, True])
def test_a_response_is_charged_once_however_often_it_is_read(cluster, proxy, team, background):
    asked = {"model": "jobs", "input": "hello", "background": background}
    made = json.loads(call(proxy, "POST", "/v1/responses", asked, key(team)).text)
    for _ in range(3):
        assert call(proxy, "GET", f"/v1/responses/{made['id']}", None, key(team)).status == 200
    # Reports are taken in order, so those of the reads are in when this one is.
    assert call(proxy, "POST", CHAT, chat(), key(team)).status == 200
    wait_for("both charges", lambda: settled(cluster, "team_budget", team=team) >= 2 * PRICE)
    assert sum(it["output_tokens"] for it in bill(cluster, team)) == 20


def test_requests_and_tokens_are_limited_for_a_key_and_a_model(cluster, proxy, team):
    def status(name, **more):
        answer = call(proxy, "POST", CHAT, chat(**more), key(f"{team}:{name}"))
        settled(cluster, "team_budget", team=team)
        return answer.status

    assert status("a") == 200
    [charge] = cluster.get("/v1/charges", account=team)["charges"]
    override(cluster, "key_requests", 2, api_key=charge["keys"]["api_key"])
    assert [status("a"), status("a"), status("b")] == [200, 429, 200]
    override(cluster, "model_tokens", 2 * USAGE["total_tokens"] + 10, model="rare")
    assert [status(name, model="rare") for name in "bcd"] == [200, 200, 429]


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize("path", [CHAT, "/v1/messages"])
def test_a_call_is_charged_what_the_model_reports(cluster, proxy, team, path, stream):
    answer = call(proxy, "POST", path, chat(stream=stream), key(team))
    assert (answer.status, answer.headers["RateLimit-Remaining"]) == (200, "599")
    assert bill(cluster, team) == [{"input_tokens": 50, "output_tokens": 10, "micro_usd": PRICE}]
    assert requests(cluster, team) == 1


@pytest.mark.parametrize("stream", [False, True])
def test_a_call_that_asks_for_no_log_is_charged_too(cluster, proxy, team, stream):
    asked = chat(stream=stream) | {"no-log": True}
    assert call(proxy, "POST", CHAT, asked, key(team)).status == 200
    assert settled(cluster, "team_budget", team=team) == PRICE


def test_several_models_in_one_call_are_refused(proxy, team):
    assert call(proxy, "POST", CHAT, chat(model="big,rare"), key(team)).status == 400


def test_a_response_is_charged(cluster, proxy, team):
    asked = {"model": "big", "input": "hello"}
    assert call(proxy, "POST", "/v1/responses", asked, key(team)).status == 200
    assert bill(cluster, team) == [{"input_tokens": 50, "output_tokens": 10, "micro_usd": PRICE}]


def test_an_embedding_is_charged_its_input(cluster, proxy, team):
    asked = {"model": "big", "input": "hello"}
    assert call(proxy, "POST", "/v1/embeddings", asked, key(team)).status == 200
    assert bill(cluster, team) == [{"input_tokens": 50, "output_tokens": 0, "micro_usd": 100}]


@pytest.mark.parametrize("stream", [False, True])
def test_a_usage_of_0_is_charged_as_0(cluster, proxy, team, stream):
    assert call(proxy, "POST", CHAT, chat("nothing", stream=stream), key(team)).status == 200
    assert settled(cluster, "team_budget", team=team) == 0
    assert cluster.get("/v1/usage/team_tokens", team=team)["used"] == 0
    assert requests(cluster, team) == 1


@pytest.mark.parametrize("stream", [False, True])
def test_a_failed_call_is_charged_nothing(cluster, proxy, team, stream):
    assert call(proxy, "POST", CHAT, chat("fail", stream=stream), key(team)).status == 500
    assert charged(cluster, "team_budget", team=team) == (0, 0)
    assert cluster.get("/v1/usage/team_tokens", team=team)["used"] == 0


@pytest.mark.parametrize("path", [CHAT, "/v1/messages"])
@pytest.mark.parametrize("how", ["stall", "break"], ids=["by its caller", "by the model"])
def test_a_stream_that_is_cut_off_is_charged_what_was_produced(cluster, proxy, team, how, path):
    with opened(proxy, "POST", path, chat(how, stream=True, max_tokens=500), key(team)) as answer:
        words = 0
        while words < 5:
            line = answer.readline()
            assert line
            words += b" word" in line
        if how == "break":
            Model.may_go_on.release()
            answer.read()
    [amounts] = bill(cluster, team)
    assert amounts["output_tokens"] == 5
    assert amounts["micro_usd"] == amounts["input_tokens"] * INPUT_PRICE + 5 * OUTPUT_PRICE
    assert requests(cluster, team) == 1


def test_a_caller_who_leaves_before_the_first_token_leaves_no_hold(cluster, proxy, team):
    connection, before = HTTPConnection(proxy), Model.calls
    connection.request("POST", CHAT, json.dumps(chat("late stall", stream=True)), key(team))
    wait_for("the model to be called", lambda: Model.calls > before)
    assert charged(cluster, "team_budget", team=team)[1] > 0
    connection.close()
    Model.may_go_on.release()
    assert all(amounts["output_tokens"] <= 5 for amounts in bill(cluster, team))
