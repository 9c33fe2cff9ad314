// An Express application with default settings. Each answer says which route served it.

const express = require("express");

const serve = (route) => (request, response) => response.json({ route, ...request.params });

express()
  .get("/ping", serve("ping"))
  .post("/login", serve("login"))
  .post("/login.:format", serve("login"))
  .get("/projects/:project/issues", serve("issues"))
  .use(serve("other"))
  .listen(Number(process.argv[2]), "127.0.0.1");
