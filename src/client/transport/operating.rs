//! The commands' routes for the policy and its versions, tokens, the audit trail, bans and erasure.

use reqwest::Method;
use reqwest::header::ETAG;
use serde::de::DeserializeOwned;

use super::routes::{Answer, BULK_TIMEOUT, Page, with_keys};
use super::{Error, Reply, Request, Transport};
use crate::wire::{
    Accounts, Ban, BanBody, Bans, Code, Erased, Keys, PolicyChange, PolicyVersions, Token,
    TokenBody, Tokens,
};

fn bulk<'a>(method: Method, path: &[&'a str]) -> Request<'a> {
    Request {
        timeout: BULK_TIMEOUT,
        ..Request::new(method, path)
    }
}

fn policy_version(reply: &Reply) -> Option<u64> {
    let tag = reply.headers.get(ETAG)?.to_str().ok()?;
    // A proxy that compresses the answer makes its tag weak.
    tag.trim_start_matches("W/").trim_matches('"').parse().ok()
}

impl Transport {
    /// The running policy's text and version.
    pub async fn policy(&self) -> Result<(String, Option<u64>), Error> {
        let reply = self.send(&bulk(Method::GET, &["v1", "policy"])).await?;
        let version = policy_version(&reply);
        Ok((reply.success()?.body, version))
    }

    pub async fn policy_at(&self, version: u64) -> Result<String, Error> {
        let version = version.to_string();
        let request = bulk(Method::GET, &["v1", "policy", "versions", &version]);
        Ok(self.send(&request).await?.success()?.body)
    }

    pub async fn policy_versions(&self) -> Result<Answer<PolicyVersions>, Error> {
        self.fetch(bulk(Method::GET, &["v1", "policy", "versions"]))
            .await
    }

    /// Fails unless every member knows `If-Match` and `erase`. A node of version 0.1 would ignore
    /// them, and carry out the rest of the call.
    pub async fn require_operating(&self) -> Result<(), Error> {
        match self.policy_versions().await {
            Err(error) if error.is(Code::NotFound) => Err(Error::invalid(format!(
                "{} runs a version that is too old for this; upgrade the cluster first",
                self.url()
            ))),
            answer => answer.map(drop),
        }
    }

    /// Also gives the version that then runs.
    pub async fn put_policy(
        &self,
        text: &str,
        if_match: Option<u64>,
        force: bool,
        dry_run: bool,
    ) -> Result<(Answer<PolicyChange>, Option<u64>), Error> {
        let request = Request {
            query: vec![
                ("force", force.to_string()),
                ("dry_run", dry_run.to_string()),
            ],
            body: Some(("application/toml", text.to_owned())),
            is_repeatable: dry_run,
            if_match,
            ..bulk(Method::PUT, &["v1", "policy"])
        };
        let reply = self.send(&request).await?;
        let version = policy_version(&reply);
        Ok((reply.success()?.read()?, version))
    }

    pub async fn create_token(&self, body: &TokenBody) -> Result<Answer<Token>, Error> {
        self.fetch(Request::new(Method::POST, &["v1", "tokens"]).json(body))
            .await
    }

    pub async fn tokens(&self) -> Result<Answer<Tokens>, Error> {
        self.fetch(Request::new(Method::GET, &["v1", "tokens"]))
            .await
    }

    pub async fn revoke_token(&self, name: &str) -> Result<Answer<Token>, Error> {
        self.fetch(Request::new(Method::DELETE, &["v1", "tokens", name]))
            .await
    }

    /// A page of the audit trail; as much of it as `T` takes.
    pub async fn audit<T: DeserializeOwned>(
        &self,
        order: &str,
        after: Option<&str>,
        rows: u16,
    ) -> Result<T, Error> {
        let mut request = bulk(Method::GET, &["v1", "audit"]);
        request.query = vec![("order", order.to_owned()), ("limit", rows.to_string())];
        request.query.extend(after.map(|it| ("after", it.into())));
        // A node may have to fetch its part of the trail, so a probe tells it from one that hangs.
        request.may_queue = true;
        Ok(self.fetch(request).await?.value)
    }

    pub async fn accounts(
        &self,
        plan: Option<&str>,
        prefix: Option<&str>,
        page: &Page<'_>,
    ) -> Result<Answer<Accounts>, Error> {
        let mut request = page.request(&["v1", "accounts"]);
        request.query.extend(plan.map(|it| ("plan", it.into())));
        request.query.extend(prefix.map(|it| ("prefix", it.into())));
        self.fetch(request).await
    }

    pub async fn erase_account(&self, id: &str) -> Result<Answer<Erased>, Error> {
        let request = Request {
            query: vec![("erase", "true".to_owned())],
            is_repeatable: true,
            ..bulk(Method::DELETE, &["v1", "accounts", id])
        };
        self.fetch(request).await
    }

    pub async fn add_ban(&self, body: &BanBody) -> Result<Answer<Ban>, Error> {
        self.fetch(Request::new(Method::POST, &["v1", "bans"]).json(body))
            .await
    }

    pub async fn bans(&self, keys: &Keys, page: &Page<'_>) -> Result<Answer<Bans>, Error> {
        self.fetch(with_keys(page.request(&["v1", "bans"]), keys))
            .await
    }

    pub async fn remove_ban(&self, keys: &Keys) -> Result<Answer<Ban>, Error> {
        let request = Request::new(Method::DELETE, &["v1", "bans"]);
        self.fetch(with_keys(request, keys)).await
    }

    /// Every member's own word, as one node hears it; as much of that as `T` takes.
    pub async fn overview<T: DeserializeOwned>(&self) -> Result<Answer<T>, Error> {
        self.fetch(Request::new(Method::GET, &["v1", "overview"]))
            .await
    }
}
