//! An axum application behind Quorate's layer, which charges only for requests that succeed.
//!
//! Its routes are those of the policy that `quorate dev` runs.
//!
//! ```sh
//! cargo run --example metered
//! curl -i localhost:9000/exports -H 'X-Account-Id: acme' -H 'Idempotency-Key: 1' -d '["a", "b"]'
//! ```

use axum::Router;
use axum::body::Bytes;
use axum::http::StatusCode;
use axum::routing::{get, post};
use clap::Parser;
use quorate::{Client, LimitLayer, Request};
use tokio::net::TcpListener;

#[derive(Parser)]
struct Options {
    /// Where to listen.
    #[arg(long, default_value = "127.0.0.1:9000")]
    listen: String,
    /// Quorate's nodes.
    #[arg(
        long,
        value_delimiter = ',',
        default_value = "127.0.0.1:7400,127.0.0.1:7401,127.0.0.1:7402"
    )]
    url: Vec<String>,
    /// The nodes' check token.
    #[arg(long, env = "QUORATE_CHECK_TOKEN", hide_env_values = true)]
    token: Option<String>,
}

#[tokio::main]
async fn main() -> anyhow::Result<()> {
    let options = Options::parse();
    let mut client = Client::builder(&options.url);
    if let Some(token) = options.token {
        client = client.token(token);
    }
    let application = application(client.build()?);
    Ok(axum::serve(TcpListener::bind(&options.listen).await?, application).await?)
}

pub fn application(client: Client) -> Router {
    let limits = LimitLayer::new(client, |head| {
        let request = Request::from_http(head);
        // A real application takes the account from its authentication. With none, it is a 400.
        let account = head.headers.get("x-account-id");
        match account.and_then(|value| value.to_str().ok()) {
            Some(account) => request.key("account", account),
            None => request,
        }
    });
    Router::new()
        .route("/search", get(async || "nothing found\n"))
        .route("/exports", post(export))
        .route_layer(limits)
}

/// Turns a JSON list of strings into lines.
async fn export(body: Bytes) -> Result<String, (StatusCode, String)> {
    match serde_json::from_slice::<Vec<String>>(&body) {
        Ok(rows) => Ok(rows.join("\n") + "\n"),
        Err(error) => Err((StatusCode::UNPROCESSABLE_ENTITY, format!("{error}\n"))),
    }
}
