import os

from flask import Flask, request
from flask_limiter import Limiter

import quorate.limits  # noqa: F401

app = Flask(__name__)
limiter = Limiter(
    lambda: request.args["user"],
    app=app,
    storage_uri=os.environ["STORE"],
    strategy=os.environ["STRATEGY"],
    headers_enabled=True,
)
# The store has connections and a thread before gunicorn forks.
assert limiter.storage.check()


@app.after_request
def name_the_worker(response):
    response.headers["Worker"] = os.getpid()
    return response


@app.get("/")
@limiter.limit("100 per hour")
def index():
    return "ok"


@app.get("/free")
def free():
    return "ok"
