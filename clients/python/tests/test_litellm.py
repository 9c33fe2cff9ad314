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
# What the proxy would otherwise fetch from the internet.
DOWNLOADS = [
    "MODEL_COST_MAP",
    "ANTHROPIC_BETA_HEADERS",
    "AUTOROUTER_PRESETS",
    "BLOG_POSTS",
    "POLICY_TEMPLATES",
]


class Model(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    calls = 0
    may_go_on = threading.Semaphore(0)

    def do_POST(self):
        Model.calls += 1
        asked = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        prompt = json.dumps(asked.get("messages"))
        usage = dict.fromkeys(USAGE, 0) if "nothing" in prompt else USAGE
        head = {"id": f"chatcmpl-{Model.calls}", "created": 1, "model": asked["model"]}
        if "fail" in prompt:
            self.answer(500, {"error": {"message": "the model failed"}})
        elif self.path.endswith("/embeddings"):
            data = [{"object": "embedding", "index": 0, "embedding": [0.5]}]
            usage = {"prompt_tokens": 50, "total_tokens": 50}
            self.answer(200, {**head, "object": "list", "data": data, "usage": usage})
        elif self.path.endswith("/responses"):
            usage = {"input_tokens": 50, "output_tokens": 10, "total_tokens": 60}
            done = {"object": "response", "created_at": 1, "status": "completed", "output": []}
            self.answer(200, {**head, **done, "usage": usage})
        elif asked.get("stream"):
            with suppress(ConnectionError):
                self.stream(head | {"object": "chat.completion.chunk"}, prompt, usage)
        else:
            message = {"role": "assistant", "content": "hello"}
            choices = [{"index": 0, "message": message, "finish_reason": "stop"}]
            self.answer(200, {**head, "choices": choices, "usage": usage})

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
        config = {
            "model_list": [{"model_name": it, "litellm_params": params} for it in ("big", "rare")],
            "litellm_settings": {"callbacks": "quorate.litellm.limiter", "telemetry": False},
            "router_settings": {"num_retries": 0, "disable_cooldowns": True},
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
    assert call(proxy, "POST", path, chat(stream=stream), key(team)).status == 200
    assert bill(cluster, team) == [{"input_tokens": 50, "output_tokens": 10, "micro_usd": PRICE}]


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
    assert cluster.get("/v1/usage/team_requests", team=team)["used"] == 1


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


def test_a_caller_who_leaves_before_the_first_token_leaves_no_hold(cluster, proxy, team):
    connection, before = HTTPConnection(proxy), Model.calls
    connection.request("POST", CHAT, json.dumps(chat("late stall", stream=True)), key(team))
    wait_for("the model to be called", lambda: Model.calls > before)
    assert charged(cluster, "team_budget", team=team)[1] > 0
    connection.close()
    Model.may_go_on.release()
    assert all(amounts["output_tokens"] <= 5 for amounts in bill(cluster, team))
