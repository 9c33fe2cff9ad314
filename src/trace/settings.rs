//! The standard `OTEL_*` variables. One that asks for what is not built is refused, and no message
//! quotes a header or a URL, which may hold a secret.

use std::collections::BTreeMap;
use std::time::Duration;

use anyhow::{Context, anyhow, bail, ensure};
use http::{HeaderMap, HeaderName, HeaderValue};
use percent_encoding::percent_decode_str;
use reqwest::{Certificate, Identity, Url};

use super::context::Sampler;
use crate::env::disk::disk;
use crate::env::web::Web;

const DEFAULT_ENDPOINT: &str = "http://localhost:4318";
const MAX_QUEUE: u64 = 1 << 16;
const MAX_MS: u64 = 3_600_000;

pub struct Settings {
    pub(super) url: Url,
    pub(super) web: Web,
    pub(super) headers: HeaderMap,
    pub(super) is_json: bool,
    pub(super) resource: BTreeMap<String, String>,
    pub(super) sampler: Sampler,
    pub(super) joins: bool,
    pub(super) delay: Duration,
    pub(super) queue_spans: usize,
    pub(super) batch_spans: usize,
}

/// A variable that is set.
struct Variable {
    name: String,
    value: String,
}

impl Settings {
    /// `None` unless they name a collector, or the exporter `otlp`.
    pub fn read(look_up: impl Fn(&str) -> Option<String>) -> anyhow::Result<Option<Settings>> {
        let get = |name: &str| {
            let name = format!("OTEL_{name}");
            let value = look_up(&name)?.trim().to_owned();
            (!value.is_empty()).then_some(Variable { name, value })
        };
        let otlp = |name: &str| {
            get(&format!("EXPORTER_OTLP_TRACES_{name}"))
                .or_else(|| get(&format!("EXPORTER_OTLP_{name}")))
        };
        if get("SDK_DISABLED").is_some_and(|it| it.value.eq_ignore_ascii_case("true")) {
            return Ok(None);
        }
        let endpoint = otlp("ENDPOINT");
        let by_default = if endpoint.is_some() { "otlp" } else { "none" };
        if choice(get("TRACES_EXPORTER"), &["otlp", "none"])?.unwrap_or(by_default) == "none" {
            return Ok(None);
        }
        let protocol = choice(otlp("PROTOCOL"), &["http/protobuf", "http/json"])
            .map_err(|error| anyhow!("{error}, at the collector's HTTP port, usually 4318"))?;
        choice(otlp("COMPRESSION"), &["none"])?;

        let mut resource = BTreeMap::from(
            [
                ("service.name", "quorate"),
                ("service.version", env!("CARGO_PKG_VERSION")),
            ]
            .map(|(key, value)| (key.to_owned(), value.to_owned())),
        );
        resource.extend(pairs(get("RESOURCE_ATTRIBUTES").as_ref())?);
        resource.extend(get("SERVICE_NAME").map(|it| ("service.name".to_owned(), it.value)));
        let timeout = Duration::from_millis(number(otlp("TIMEOUT"), 10_000, MAX_MS)?);
        let identity = identity(otlp("CLIENT_CERTIFICATE"), otlp("CLIENT_KEY"))?;
        let queue_spans = number(get("BSP_MAX_QUEUE_SIZE"), 2048, MAX_QUEUE)?;
        let batch_spans = number(get("BSP_MAX_EXPORT_BATCH_SIZE"), 512, MAX_QUEUE)?;
        Ok(Some(Settings {
            url: url(endpoint)?,
            web: Web::new(timeout, authorities(otlp("CERTIFICATE"))?, identity),
            headers: headers(otlp("HEADERS"))?,
            is_json: protocol == Some("http/json"),
            resource,
            sampler: sampler(get("TRACES_SAMPLER"), get("TRACES_SAMPLER_ARG"))?,
            joins: joins(get("PROPAGATORS"))?,
            delay: Duration::from_millis(number(get("BSP_SCHEDULE_DELAY"), 5000, MAX_MS)?),
            queue_spans: queue_spans as usize,
            batch_spans: batch_spans.min(queue_spans) as usize,
        }))
    }
}

fn choice(
    variable: Option<Variable>,
    built: &[&'static str],
) -> anyhow::Result<Option<&'static str>> {
    let Some(Variable { name, value }) = variable else {
        return Ok(None);
    };
    let found = built.iter().find(|it| it.eq_ignore_ascii_case(&value));
    let advice = || {
        format!(
            "{name} is {value:?}, which Quorate lacks; use {}",
            built.join(" or ")
        )
    };
    Ok(Some(found.with_context(advice)?))
}

fn number(variable: Option<Variable>, default: u64, most: u64) -> anyhow::Result<u64> {
    variable.map_or(Ok(default), |Variable { name, value }| {
        let number = value.parse().ok().filter(|it| (1..=most).contains(it));
        number.with_context(|| format!("{name} must be a whole number from 1 to {most}"))
    })
}

/// The variable for traces alone is the whole URL, and the general one its base.
fn url(endpoint: Option<Variable>) -> anyhow::Result<Url> {
    let (name, text) = endpoint
        .as_ref()
        .map_or(("", DEFAULT_ENDPOINT), |it| (&it.name, &it.value));
    let url = Url::parse(text)
        .ok()
        .filter(|it| matches!(it.scheme(), "http" | "https"));
    let mut url =
        url.with_context(|| format!("{name} must be a URL such as {DEFAULT_ENDPOINT}"))?;
    if !name.contains("TRACES") {
        url.set_path(&format!("{}/v1/traces", url.path().trim_end_matches('/')));
    }
    Ok(url)
}

/// `key=value,key=value`, percent-encoded.
fn pairs(variable: Option<&Variable>) -> anyhow::Result<Vec<(String, String)>> {
    let Some(Variable { name, value }) = variable else {
        return Ok(Vec::new());
    };
    let decode = |text: &str| {
        Some(
            percent_decode_str(text.trim())
                .decode_utf8()
                .ok()?
                .into_owned(),
        )
    };
    let pair = |entry: &str| {
        let (key, value) = entry.split_once('=')?;
        Some((decode(key).filter(|it| !it.is_empty())?, decode(value)?))
    };
    let entries = value.split(',').filter(|entry| !entry.trim().is_empty());
    let pairs: Option<_> = entries.map(pair).collect();
    pairs.with_context(|| format!("{name} must be a list of KEY=VALUE, with commas between"))
}

fn headers(variable: Option<Variable>) -> anyhow::Result<HeaderMap> {
    let header = |(name, value): (String, String)| {
        let mut value = HeaderValue::try_from(value).ok()?;
        value.set_sensitive(true);
        Some((HeaderName::try_from(name).ok()?, value))
    };
    let headers: Option<_> = pairs(variable.as_ref())?.into_iter().map(header).collect();
    let name = variable.map(|it| it.name).unwrap_or_default();
    headers.with_context(|| format!("{name} holds a character that no header may have"))
}

fn sampler(kind: Option<Variable>, argument: Option<Variable>) -> anyhow::Result<Sampler> {
    let built = [
        "parentbased_always_on",
        "parentbased_always_off",
        "parentbased_traceidratio",
        "always_on",
        "always_off",
        "traceidratio",
    ];
    let kind = choice(kind, &built)?.unwrap_or(built[0]);
    let ratio = match argument {
        _ if kind.ends_with("_off") => 0.0,
        Some(Variable { name, value }) if kind.ends_with("ratio") => {
            let ratio = value.parse().ok().filter(|it| (0.0..=1.0).contains(it));
            ratio.with_context(|| format!("{name} must be a number from 0 to 1"))?
        }
        _ => 1.0,
    };
    let follows_parent = kind.starts_with("parentbased");
    Ok(Sampler {
        follows_parent,
        ratio,
    })
}

/// A node calls no other service, so only the reading of `traceparent` is at stake.
fn joins(propagators: Option<Variable>) -> anyhow::Result<bool> {
    let Some(Variable { name, value }) = propagators else {
        return Ok(true);
    };
    let has = |word: &str| {
        value
            .split(',')
            .any(|it| it.trim().eq_ignore_ascii_case(word))
    };
    ensure!(
        has("tracecontext") || has("none"),
        "{name} is {value:?}, and Quorate reads only `traceparent`; add tracecontext"
    );
    Ok(has("tracecontext"))
}

fn read_file(Variable { name, value }: &Variable) -> anyhow::Result<String> {
    let text = disk()
        .read(value.as_ref())
        .and_then(|it| crate::text::read(&*it));
    text.with_context(|| format!("cannot read the file in {name}"))
}

fn authorities(file: Option<Variable>) -> anyhow::Result<Vec<Certificate>> {
    let Some(file) = file else {
        return Ok(Vec::new());
    };
    let found = Certificate::from_pem_bundle(read_file(&file)?.as_bytes()).ok();
    (found.filter(|it| !it.is_empty()))
        .with_context(|| format!("the file in {} holds no PEM certificate", file.name))
}

fn identity(chain: Option<Variable>, key: Option<Variable>) -> anyhow::Result<Option<Identity>> {
    let (chain, key) = match (chain, key) {
        (None, None) => return Ok(None),
        (Some(chain), Some(key)) => (chain, key),
        _ => bail!(
            "OTEL_EXPORTER_OTLP_CLIENT_CERTIFICATE and OTEL_EXPORTER_OTLP_CLIENT_KEY go together"
        ),
    };
    let both = format!("{}\n{}", read_file(&chain)?, read_file(&key)?);
    let advice = || {
        format!(
            "{} and {} must name a PEM certificate and its key",
            chain.name, key.name
        )
    };
    Ok(Some(
        Identity::from_pem(both.as_bytes())
            .ok()
            .with_context(advice)?,
    ))
}

#[cfg(test)]
mod tests {
    use super::*;

    /// `variables` are as a shell takes them, without `OTEL_`. `OTLP_` is short for `EXPORTER_OTLP_`.
    fn read(variables: &str) -> anyhow::Result<Option<Settings>> {
        let variables = variables.replace("OTLP_", "EXPORTER_OTLP_");
        Settings::read(|name| {
            let start = format!("{}=", name.strip_prefix("OTEL_")?);
            let value = variables.split(' ').find_map(|it| it.strip_prefix(&start));
            value.map(str::to_owned)
        })
    }

    #[test]
    fn spans_go_where_the_variables_say_or_nowhere() {
        for (variables, url) in [
            ("", None),
            ("SERVICE_NAME=a OTLP_PROTOCOL=grpc OTLP_ENDPOINT=", None),
            ("OTLP_METRICS_ENDPOINT=http://c", None),
            ("OTLP_ENDPOINT=http://c SDK_DISABLED=TRUE", None),
            (
                "OTLP_ENDPOINT=http://c TRACES_EXPORTER=none OTLP_PROTOCOL=grpc",
                None,
            ),
            (
                "TRACES_EXPORTER=otlp",
                Some("http://localhost:4318/v1/traces"),
            ),
            (
                "OTLP_ENDPOINT=http://c:1 SDK_DISABLED=false",
                Some("http://c:1/v1/traces"),
            ),
            (
                "OTLP_ENDPOINT=https://c/base/",
                Some("https://c/base/v1/traces"),
            ),
            (
                "OTLP_ENDPOINT=http://c OTLP_TRACES_ENDPOINT=http://d",
                Some("http://d/"),
            ),
            (
                "OTLP_ENDPOINT=http://c OTLP_PROTOCOL=grpc OTLP_TRACES_PROTOCOL=http/json",
                Some("http://c/v1/traces"),
            ),
        ] {
            let settings = read(variables).unwrap();
            assert_eq!(
                settings.as_ref().map(|it| it.url.as_str()),
                url,
                "{variables}"
            );
        }
    }

    #[test]
    fn what_is_not_built_or_makes_no_sense_is_refused_by_its_name_and_with_no_secret() {
        for variable in [
            "OTLP_PROTOCOL=grpc",
            "OTLP_COMPRESSION=gzip",
            "OTLP_TRACES_ENDPOINT=s3cret:4318",
            "OTLP_HEADERS=s3cret",
            "OTLP_HEADERS=key=s3cret%0A",
            "OTLP_TIMEOUT=10s",
            "OTLP_CERTIFICATE=/no/such/file",
            "OTLP_CLIENT_KEY=key",
            "TRACES_EXPORTER=zipkin",
            "TRACES_SAMPLER=jaeger_remote",
            "TRACES_SAMPLER_ARG=NaN TRACES_SAMPLER=traceidratio",
            "PROPAGATORS=b3",
            "BSP_MAX_QUEUE_SIZE=0",
            "RESOURCE_ATTRIBUTES==a",
        ] {
            let refusal = read(&format!("OTLP_ENDPOINT=http://c {variable}")).err();
            let refusal = format!("{:#}", refusal.expect(variable));
            let (name, _) = variable.split_once('=').unwrap();
            assert!(
                refusal.contains(name) && !refusal.contains("s3cret"),
                "{refusal}"
            );
        }
    }
}
