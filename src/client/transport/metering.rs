//! The commands' routes for grants, overrides, the journal and the export.

use reqwest::Method;
use serde::de::DeserializeOwned;

use super::routes::{Answer, BULK_TIMEOUT, Download, Page, with_keys};
use super::{Error, Request, Transport};
use crate::wire::{Grant, GrantBody, Grants, Keys, Override, OverrideBody, Overrides};

const CHARGES_IN_PAGE: u16 = 1000;

/// A query's parameters, of which those with no value are left out.
type Query<'a> = [(&'a str, Option<&'a str>)];

fn bulk_read<'a>(path: &[&'a str], query: &Query<'a>) -> Request<'a> {
    let given = (query.iter()).filter_map(|(name, value)| Some((*name, (*value)?.to_owned())));
    Request {
        query: given.collect(),
        timeout: BULK_TIMEOUT,
        ..Request::new(Method::GET, path)
    }
}

impl Transport {
    pub async fn charges<T: DeserializeOwned>(&self, query: &Query<'_>) -> Result<T, Error> {
        let mut request = bulk_read(&["v1", "charges"], query);
        request.query.push(("limit", CHARGES_IN_PAGE.to_string()));
        // A search may be long, so a probe tells it from a node that hangs.
        request.may_queue = true;
        Ok(self.fetch(request).await?.value)
    }

    pub async fn export(&self, limit: &str, query: &Query<'_>) -> Result<Download, Error> {
        self.download(bulk_read(&["v1", "export", limit], query))
            .await
    }

    pub async fn add_grant(&self, body: &GrantBody) -> Result<Answer<Grant>, Error> {
        self.fetch(Request::new(Method::POST, &["v1", "grants"]).json(body))
            .await
    }

    pub async fn void_grant(&self, id: &str) -> Result<Answer<Grant>, Error> {
        self.fetch(Request::new(Method::DELETE, &["v1", "grants", id]))
            .await
    }

    pub async fn grants(
        &self,
        limit: Option<&str>,
        keys: &Keys,
        page: &Page<'_>,
    ) -> Result<Answer<Grants>, Error> {
        let mut request = page.request(&["v1", "grants"]);
        // Even when it is empty, so that a key called `name` is not taken for it.
        request
            .query
            .push(("name", limit.unwrap_or_default().to_owned()));
        self.fetch(with_keys(request, keys)).await
    }

    pub async fn set_override(
        &self,
        limit: &str,
        body: &OverrideBody,
    ) -> Result<Answer<Override>, Error> {
        self.fetch(Request::new(Method::PUT, &["v1", "overrides", limit]).json(body))
            .await
    }

    pub async fn remove_override(
        &self,
        limit: &str,
        keys: &Keys,
    ) -> Result<Answer<Override>, Error> {
        let request = Request::new(Method::DELETE, &["v1", "overrides", limit]);
        self.fetch(with_keys(request, keys)).await
    }

    pub async fn overrides(
        &self,
        limit: &str,
        keys: &Keys,
        page: &Page<'_>,
    ) -> Result<Answer<Overrides>, Error> {
        self.fetch(with_keys(page.request(&["v1", "overrides", limit]), keys))
            .await
    }
}
