// SPDX-License-Identifier: GPL-2.0-only
//! The user's command: how long it takes, and the figure that it prints.

use std::ffi::OsString;
use std::io::{Read, Seek, Write};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use regex::bytes::Regex;

use super::caller::Caller;
use super::children::{self, Events};
use crate::cli::Opts;
use crate::text;

/// Of the output, in an error.
const LINES_SHOWN: usize = 20;

/// The means of a round's runs.
#[derive(Clone, Copy)]
pub struct Outcome {
    pub seconds: f64,
    pub figure: Option<f64>,
}

pub struct Job<'a> {
    words: &'a [OsString],
    caller: Option<Caller>,
    pattern: Option<&'a Regex>,
}

/// From the last match, since a benchmark's summary follows its progress.
fn figure_in(output: &[u8], pattern: &Regex) -> Result<f64> {
    let Some(found) = pattern.captures_iter(output).filter_map(|groups| groups.get(1)).last()
    else {
        let lines = Vec::from_iter(
            output.trim_ascii_end().split(|&byte| byte == b'\n').map(text::printable),
        );
        let end = lines[lines.len().saturating_sub(LINES_SHOWN)..].join("\n");
        anyhow::bail!(
            "'{pattern}' matches nothing that the command printed; make it match a line of this:\n{end}"
        );
    };
    let found = text::printable(found.as_bytes());
    let figure = found.trim().parse().ok().filter(|figure: &f64| figure.is_finite());
    figure.with_context(|| {
        format!("'{pattern}' found '{found}'; have its first group match a plain number")
    })
}

impl<'a> Job<'a> {
    pub fn of(opts: &'a Opts) -> Result<Option<Self>> {
        if opts.command.is_empty() {
            return Ok(None);
        }
        let caller = Caller::find()?;
        match caller.as_ref().filter(|caller| !caller.uid.is_root()) {
            Some(caller) => log::info!("the command runs as user {}", caller.uid),
            None => log::warn!(
                "the command runs as root; use sudo, doas or pkexec to have it run as you"
            ),
        }
        Ok(Some(Self {
            words: &opts.command,
            caller,
            pattern: opts.more.as_ref().or(opts.less.as_ref()),
        }))
    }

    fn run_once(&self, events: &Events) -> Result<Outcome> {
        // A file has no reader to wait for, and no end that a daemon could keep open.
        let mut file = self.pattern.map(|_| tempfile::tempfile()).transpose()?;
        let began = Instant::now();
        let status =
            events.wait_for(children::spawn(self.words, self.caller.clone(), file.as_ref())?);
        let (seconds, mut output) = (began.elapsed().as_secs_f64(), Vec::new());
        if let Some(file) = &mut file {
            file.rewind().and_then(|()| file.read_to_end(&mut output))?;
            let _ = std::io::stderr().write_all(&output);
        }
        let (status, name) = (status?, children::name(self.words));
        ensure!(status.success(), "{name} failed ({status}); make it succeed by itself first");
        Ok(Outcome { seconds, figure: self.pattern.map(|it| figure_in(&output, it)).transpose()? })
    }

    /// Runs it once, and again until `span` is over.
    pub fn run(&self, span: Duration, events: &Events) -> Result<Outcome> {
        let (began, mut runs) = (Instant::now(), Vec::new());
        while runs.is_empty() || began.elapsed() < span {
            runs.push(self.run_once(events)?);
        }
        let count = runs.len() as f64;
        Ok(Outcome {
            seconds: runs.iter().map(|run| run.seconds / count).sum(),
            figure: runs.iter().map(|run| Some(run.figure? / count)).sum(),
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_last_match_is_the_figure_and_none_shows_the_output() {
        let find = |output: &[u8]| figure_in(output, &Regex::new(r"rate: (\S+)").unwrap());
        assert_eq!(find(b"rate: 1\n\xff\nrate: 2.5\n").unwrap(), 2.5);
        assert!(find(b"speed: 3\n").unwrap_err().to_string().ends_with(":\nspeed: 3"));
        for word in ["1,5", "inf"] {
            let error = find(format!("rate: {word}").as_bytes()).unwrap_err();
            assert!(error.to_string().contains(&format!("found '{word}'")));
        }
    }
}
