// SPDX-License-Identifier: GPL-2.0-only
//! Writes the man page and the shell completions of scx_now below a `share` directory.

use std::fs::{self, File};
use std::io::Write;
use std::path::PathBuf;

use anyhow::{Context, Result};
use clap::CommandFactory;
use clap_complete::Shell;

const COMPLETIONS: [(Shell, &str); 3] = [
    (Shell::Bash, "bash-completion/completions/scx_now"),
    (Shell::Zsh, "zsh/site-functions/_scx_now"),
    (Shell::Fish, "fish/vendor_completions.d/scx_now.fish"),
];

fn main() -> Result<()> {
    let share = PathBuf::from(std::env::args_os().nth(1).context("give the share directory")?);
    let create = |name: &str| {
        let path = share.join(name);
        let file = fs::create_dir_all(path.with_file_name("")).and_then(|()| File::create(&path));
        file.with_context(|| format!("cannot write {}", path.display()))
    };
    let mut command = scx_now::cli::Opts::command();
    let mut page = create("man/man8/scx_now.8")?;
    clap_mangen::Man::new(command.clone()).section("8").render(&mut page)?;
    page.write_all(include_bytes!("../manual.roff"))?;
    for (shell, name) in COMPLETIONS {
        clap_complete::generate(shell, &mut command, "scx_now", &mut create(name)?);
    }
    Ok(())
}
