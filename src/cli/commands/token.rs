//! `quorate token`: who may call the cluster, and in which role.

use std::process::ExitCode;

use anyhow::Context;
use clap::Subcommand;
use clap::builder::{PossibleValuesParser, TypedValueParser};
use jiff::Timestamp;

use crate::cli::flags::connection::Connection;
use crate::cli::flags::values;
use crate::cli::output::{fields, note, or_never, table};
use crate::wire::{Role, Token, TokenBody};

const HEADER: [&str; 6] = ["NAME", "ROLE", "OPERATIONS", "CREATED", "BY", "EXPIRES"];
const LABELS: [&str; 6] = ["Token", "Role", "Operations", "Created", "By", "Expires"];

#[derive(clap::Args)]
pub struct Args {
    #[command(subcommand)]
    action: Action,
    #[command(flatten)]
    connection: Connection,
}

#[derive(Subcommand)]
enum Action {
    /// Issue a token. Its secret goes to stdout, and is never shown again
    Create {
        /// Stands for it in the audit trail, such as support or ana@example.com
        name: String,
        /// check decides requests; read sees all but backups; billing also changes accounts, grants, overrides and bans, and refunds; admin does all
        #[arg(long, value_parser = role())]
        role: Role,
        /// Let a check token ask only about these. Repeat it, or use commas [default: all]
        #[arg(
            long = "operations",
            alias = "operation",
            value_name = "NAME",
            value_delimiter = ','
        )]
        operations: Option<Vec<String>>,
        /// A time, a date in UTC, or a duration from now, such as 90d [default: never]
        #[arg(long, value_name = "WHEN", value_parser = values::instant)]
        expires_at: Option<String>,
    },
    /// List the issued tokens. Those of the nodes' flags are not among them
    List,
    /// End a token, at every node within a second
    Revoke {
        /// As it was given to `create`
        name: String,
    },
}

fn role() -> impl TypedValueParser<Value = Role> {
    PossibleValuesParser::new(Role::ALL.map(Role::name)).try_map(|name| name.parse::<Role>())
}

pub async fn run(args: &Args) -> anyhow::Result<ExitCode> {
    let connection = &args.connection;
    let client = connection.client()?;
    match &args.action {
        Action::Create {
            name,
            role,
            operations,
            expires_at,
        } => {
            let body = TokenBody {
                name: name.clone(),
                role: *role,
                operations: operations.clone(),
                expires_at: expires_at.clone(),
            };
            let token = client.create_token(&body).await;
            let token = token.with_context(|| format!("cannot create `{name}`"))?;
            // Only the secret is on stdout, so that it can go straight to a file or a variable.
            connection.show(&token, |token| {
                note(&format!(
                    "{}\n\nKeep the secret now: it is not stored.",
                    describe(token)
                ));
                token.token.clone().unwrap_or_default()
            })?;
        }
        Action::List => connection.show(&client.tokens().await?, |all| {
            if all.tokens.is_empty() {
                return "No token has been issued.".to_owned();
            }
            table(&HEADER, all.tokens.iter().map(|it| cells(it).into()))
        })?,
        Action::Revoke { name } => {
            let token = client.revoke_token(name).await;
            let token = token.with_context(|| format!("cannot revoke `{name}`"))?;
            connection.show(&token, |token| {
                format!("Revoked the token, which was:\n\n{}", describe(token))
            })?;
        }
    }
    Ok(ExitCode::SUCCESS)
}

fn cells(token: &Token) -> [String; 6] {
    let mut expires = or_never(token.expires_at.as_ref());
    if expires
        .parse()
        .is_ok_and(|at: Timestamp| at <= Timestamp::now())
    {
        expires += " (expired)";
    }
    let operations = token.operations.as_ref();
    [
        token.name.to_string(),
        token.role.to_string(),
        operations.map_or("all".to_owned(), |names| names.join(",")),
        token.created_at.clone(),
        token.created_by.to_string(),
        expires,
    ]
}

fn describe(token: &Token) -> String {
    fields(LABELS.into_iter().zip(cells(token)))
}
