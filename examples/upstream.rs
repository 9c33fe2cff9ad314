//! A small application behind a gateway, which charges only for work that succeeds.
//!
//! Its work is to read the request's body as JSON. If the gateway made a reservation, it confirms
//! it on success and releases it on failure.
//!
//! ```sh
//! cargo run --example upstream
//! ```

use std::sync::Arc;
use std::time::{Duration, Instant};

use axum::Router;
use axum::body::Bytes;
use axum::extract::State;
use axum::http::{HeaderMap, StatusCode};
use clap::Parser;
use tokio::net::TcpListener;
use tokio::time::{sleep, timeout};

const ANSWER_WITHIN: Duration = Duration::from_secs(5);
/// The cluster takes a confirm for this long after the reservation has expired.
const LATE_CONFIRM: Duration = Duration::from_hours(1);

#[derive(Parser)]
pub struct Options {
    /// Where to listen. Only the gateway may be able to reach it.
    #[arg(long, default_value = "127.0.0.1:9000")]
    listen: String,
    /// Quorate's nodes.
    #[arg(
        long,
        value_delimiter = ',',
        default_value = "http://127.0.0.1:7400,http://127.0.0.1:7401,http://127.0.0.1:7402"
    )]
    url: Vec<String>,
    /// The nodes' check token.
    #[arg(long, env = "QUORATE_CHECK_TOKEN", hide_env_values = true)]
    token: Option<String>,
}

struct Quorate {
    options: Options,
    http: reqwest::Client,
}

#[tokio::main]
async fn main() -> anyhow::Result<()> {
    serve(Options::parse()).await
}

pub async fn serve(options: Options) -> anyhow::Result<()> {
    let listener = TcpListener::bind(&options.listen).await?;
    let http = reqwest::Client::builder()
        .tls_certs_only([])
        .no_proxy()
        .timeout(Duration::from_secs(3))
        .build()?;
    let quorate = Arc::new(Quorate { options, http });
    let router = Router::new().fallback(handle).with_state(quorate);
    Ok(axum::serve(listener, router).await?)
}

async fn handle(
    State(quorate): State<Arc<Quorate>>,
    headers: HeaderMap,
    body: Bytes,
) -> (StatusCode, String) {
    let outcome = work(&body);
    if let Some(id) = reservation(&headers) {
        let ending = if outcome.is_ok() {
            "confirm"
        } else {
            "release"
        };
        let id = id.to_owned();
        // As a task of its own, it goes on if the client hangs up, or the cluster is slow.
        let settling = tokio::spawn(async move { quorate.settle(&id, ending).await });
        let _ = timeout(ANSWER_WITHIN, settling).await;
    }
    match outcome {
        Ok(()) => (StatusCode::OK, "done\n".to_owned()),
        Err(error) => (StatusCode::UNPROCESSABLE_ENTITY, format!("{error}\n")),
    }
}

fn work(body: &[u8]) -> serde_json::Result<()> {
    if !body.is_empty() {
        serde_json::from_slice::<serde_json::Value>(body)?;
    }
    Ok(())
}

/// The id goes into a URL, so nothing else passes for one. Caddy sends an empty header for none.
fn reservation(headers: &HeaderMap) -> Option<&str> {
    let id = headers.get("quorate-reservation")?.to_str().ok()?;
    let mut rest = id.strip_prefix("rsv_")?.bytes();
    rest.all(|byte| byte.is_ascii_alphanumeric()).then_some(id)
}

impl Quorate {
    /// The same ending twice counts once, so after any failure it is safe to ask again.
    async fn settle(&self, id: &str, ending: &str) {
        let deadline = Instant::now() + LATE_CONFIRM;
        while !self.ask_each_node(id, ending).await {
            if Instant::now() > deadline {
                return eprintln!("a reservation is left to its operation's `on_expiry`");
            }
            sleep(Duration::from_secs(1)).await;
        }
    }

    /// Whether one of them decided.
    async fn ask_each_node(&self, id: &str, ending: &str) -> bool {
        for url in &self.options.url {
            let mut request = self
                .http
                .post(format!("{url}/v1/reservations/{id}/{ending}"));
            if let Some(token) = &self.options.token {
                request = request.bearer_auth(token);
            }
            match request.send().await.map(|answer| answer.status()) {
                Ok(StatusCode::OK) => return true,
                Ok(status) if status.is_client_error() => {
                    eprintln!("{url} refused a {ending} with {status}");
                    return true;
                }
                Ok(status) => eprintln!("{url} answered a {ending} with {status}"),
                Err(error) => eprintln!("{url} did not answer a {ending}: {}", error.without_url()),
            }
        }
        false
    }
}
