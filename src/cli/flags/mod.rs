//! The flags that several commands share, and the variables that can stand for any flag.

pub mod connection;
pub mod credentials;
pub mod logging;
pub mod paging;
pub mod secrets;
pub mod values;

use std::env;

use clap::builder::BoolishValueParser;
use clap::{Arg, ArgAction};

pub const VARIABLE_PREFIX: &str = "QUORATE_";

/// Lets a variable stand for each flag of each command.
pub fn with_variables(command: clap::Command) -> clap::Command {
    command.mut_subcommands(|command| {
        let help = "Each flag can also be set as QUORATE_<FLAG>: QUORATE_DATA_DIR for --data-dir.";
        with_variables(command.mut_args(with_variable).after_help(help))
    })
}

fn with_variable(flag: Arg) -> Arg {
    let Some(variable) = flag.get_long().map(variable_name) else {
        return flag;
    };
    // Templates and compose files leave a variable empty to mean that it is not set.
    if env::var_os(&variable).is_none_or(|value| value.is_empty()) {
        return flag;
    }
    let flag = flag.env(variable).hide_env_values(true);
    match flag.get_action() {
        ArgAction::SetTrue => flag.value_parser(BoolishValueParser::new()),
        _ => flag,
    }
}

pub fn variable_name(flag: &str) -> String {
    format!("{VARIABLE_PREFIX}{}", flag.to_uppercase().replace('-', "_"))
}
