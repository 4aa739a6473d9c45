// SPDX-License-Identifier: GPL-2.0-only
//! Each way of installing scx_now, tried in a guest. They take minutes: `make test-install`.

use std::path::Path;
use std::time::Duration;

use anyhow::{Result, ensure};
use scx_now_bench::guest::{Image, Kernel, StaleBreakpoint};
use scx_now_bench::host::script;
use scx_now_bench::machine::Machine;
use scx_now_bench::workloads::tools::shell;

const SOURCE: &str = env!("CARGO_MANIFEST_DIR");
const BUILT: &str = env!("CARGO_BIN_EXE_scx_now");

/// systemd cannot sandbox a service on the initial file system, so it is given a copy.
const INIT: &str = "#!/bin/sh
mkdir /new && mount -t tmpfs root /new && cp -ax /bin /boot /command /etc /lib* /sbin /usr /var /*.deb /new
mkdir /new/dev /new/proc /new/sys /new/run /new/tmp /new/root
exec busybox switch_root /new /sbin/init
";

const RUNNER: &str = "[Service]
ExecStart=/bin/sh -c '(bash -ex /command; echo guest exit: $?) >/dev/ttyS1 2>&1; systemctl poweroff -ff'
";

const UNDER_SYSTEMD: &str = r#"
trap 'journalctl -u scx_now | tail -n 30' ERR
state() { cat /sys/kernel/sched_ext/state; }
starts() { journalctl -u scx_now | grep -c ' attached: ' || true; }
started() { for _ in $(seq 120); do [ "$(starts)" = "$1" ] && return; sleep 0.5; done; false; }
is() { [ "$(systemctl is-active "$1")" = "$2" ]; }

dpkg -i /*.deb
[ "$(systemctl is-enabled scx_now)" = disabled ]
is scx_now inactive
zgrep -q 'slice.*us' /usr/share/man/man8/scx_now.8.gz
zgrep -q REASONS /usr/share/man/man8/scx_now.8.gz
dpkg --compare-versions "$(dpkg-query -Wf '${Version}' scx-now)" gt 0.2.0
grep -q -- --waits /usr/share/bash-completion/completions/scx_now

printf '[Service]\nExecStart=/bin/sleep 999\n' | tee /etc/systemd/system/scx{,_loader}.service
systemctl start scx scx_loader
echo 'SCX_NOW_FLAGS="--metrics 9477"' >/etc/default/scx_now
systemctl enable --now scx_now
started 1
is scx inactive
is scx_loader inactive
# D-Bus starts it for any user who asks it a question.
systemctl start scx_loader
is scx_now active
scx_now --waits
busybox wget -qO- http://127.0.0.1:9477/metrics | grep -c scx_now_wakeups_total
grep 'Seccomp:.2' "/proc/$(systemctl show -P MainPID scx_now)/status"

systemctl stop scx_now
[ "$(state)" = disabled ]
is scx_now inactive
systemctl start scx_now
[ "$(state)" = enabled ]
started 2
systemctl kill -s KILL scx_now
started 3

echo S >/proc/sysrq-trigger
sleep 8
is scx_now inactive
[ "$(state) $(starts)" = "disabled 3" ]

echo 'SCX_SYSFS_PREFIX=/nowhere' >>/etc/default/scx_now
if systemctl start scx_now; then false; fi
systemctl stop scx_now
systemctl reset-failed
sed -i /nowhere/d /etc/default/scx_now

systemctl start scx_now
started 4

# An upgrade leaves the kernel's scheduler in charge for a small part of the time that it takes.
(while sleep 0.05; do state; done >/tmp/states) 2>/dev/null &
dpkg -i /*.deb
kill $!
started 5
[ "$((5 * $(grep -c disabled /tmp/states)))" -lt "$(wc -l </tmp/states)" ]
scx_now --status | grep 'last exit: a restart'
[ "$(systemctl show -P NFileDescriptorStore scx_now)" = 0 ]

systemctl start scx_now-observe
is scx_now inactive
[ "$(state)" = disabled ]
busybox wget -qO- http://127.0.0.1:9477/metrics | grep 'scx_now_wakeups_total{scheduler="eevdf"}'
scx_now --waits
systemctl start scx_now
is scx_now-observe inactive

dpkg -r scx-now
[ "$(state)" = disabled ]
grep 9477 /etc/default/scx_now
[ -L /etc/systemd/system/multi-user.target.wants/scx_now.service ]
dpkg -P scx-now
[ ! -L /etc/systemd/system/multi-user.target.wants/scx_now.service ]
"#;

fn boot(image: &Image, command: &str) -> Result<()> {
    boot_on(&std::env::var("KERNEL").unwrap_or("newest".into()), image, command)
}

fn boot_on(kernel: &str, image: &Image, command: &str) -> Result<()> {
    let kernel = Kernel::fetch(kernel)?;
    let timeout = Duration::from_secs(600);
    let run = || Machine::TWO_CPUS.run(&kernel, image, command, timeout, |line| println!("{line}"));
    for _ in 1..StaleBreakpoint::MAX_BOOTS {
        match run() {
            Err(error) if error.is::<StaleBreakpoint>() => println!("{error}; booting again"),
            ended => return ended,
        }
    }
    run()
}

#[test]
#[ignore = "slow; run by make test-install"]
fn the_package_runs_under_systemd() -> Result<()> {
    let image = Image::empty()?;
    let (root, built) = (image.root(), Path::new(BUILT).with_file_name(""));
    let (root, built, archive) = (root.display(), built.display(), script("system.sh", &[])?);
    shell(&format!(
        "tar -C {root} --exclude ./dev/* -xf {} && cp {built}/scx-now_*.deb {root}",
        archive.display()
    ))?;
    image.write("init", INIT)?;
    image.write("etc/systemd/system/runner.service", RUNNER)?;
    shell(&format!("ln -s ../runner.service {root}/etc/systemd/system/multi-user.target.wants/"))?;
    boot(&image, UNDER_SYSTEMD)
}

#[test]
#[ignore = "slow; run by make test-install"]
fn observing_needs_no_sched_ext() -> Result<()> {
    let image = Image::new()?;
    image.add(Path::new(BUILT))?;
    let command = "for _ in 1 2 3; do yes >/dev/null & done; \
        test ! -e /sys/kernel/sched_ext && scx_now --observe --waits --since 3 | grep 'behind yes'";
    boot_on("6.1", &image, command)
}

#[test]
#[ignore = "slow; run by make test-install"]
fn make_install_keeps_settings_and_uninstall_leaves_only_them() -> Result<()> {
    let stage = tempfile::tempdir()?;
    let stage = stage.path().display();
    let make = |target| shell(&format!("make -C {SOURCE} {target} PREFIX=/opt/x DESTDIR={stage}"));
    make("install")?;
    shell(&format!(
        "cd {stage} && opt/x/bin/scx_now -V && grep =/opt/x/bin/scx_now opt/x/lib/systemd/system/*"
    ))?;
    shell(&format!("echo mine > {stage}/etc/default/scx_now"))?;
    make("install")?;
    make("uninstall")?;
    ensure!(shell(&format!("find {stage} -type f | xargs cat"))? == "mine\n");
    Ok(())
}

/// What every package holds, whatever else its format adds or compresses.
const PACKAGED: [&str; 11] = [
    "etc/default/scx_now",
    "usr/bin/scx_now",
    "usr/lib/systemd/system/scx_now-observe.service",
    "usr/lib/systemd/system/scx_now.service",
    "usr/share/bash-completion/completions/scx_now",
    "usr/share/fish/vendor_completions.d/scx_now.fish",
    "usr/share/man/man8/scx_now.8",
    "usr/share/scx_now/alerts.yml",
    "usr/share/scx_now/rollout.md",
    "usr/share/scx_now/usage.md",
    "usr/share/zsh/site-functions/_scx_now",
];

/// Runs `build` beside the tarball of `make dist`, and checks the package that matches `pattern`.
/// Debian's tools know none of the other distribution's packages, so dependencies go unchecked.
fn check_package(build: &str, pattern: &str) -> Result<()> {
    let (work, built) = (tempfile::tempdir()?, Path::new(BUILT).with_file_name(""));
    let (work, built, version) =
        (work.path().display(), built.display(), env!("CARGO_PKG_VERSION"));
    let files = shell(&format!(
        "export CARGO_TARGET_DIR={built}/.. && cd {work} && cp {built}/scx_now-{version}.tar.gz . && \
         ({build}) >&2 && mkdir root && bsdtar -C root -xf {pattern} && cd root && \
         usr/bin/scx_now -V >&2 && grep -q =/usr/bin/scx_now usr/lib/systemd/system/* && \
         find etc usr -type f ! -name LICENSE | sed s/.gz$// | LC_ALL=C sort"
    ))?;
    ensure!(files.lines().eq(PACKAGED), "it holds:\n{files}");
    Ok(())
}

/// makepkg refuses to run as root, and a user namespace gives it another number to see. It also
/// wants a pacman, which Debian does not install with it.
#[test]
#[ignore = "slow; run by make test-install"]
fn makepkg_builds_the_arch_package() -> Result<()> {
    let build = format!(
        "cp {SOURCE}/packaging/PKGBUILD . && PACMAN=true FAKEROOTDONTTRYCHOWN=1 \
         unshare --map-user 1000 --map-group 1000 makepkg --nodeps"
    );
    check_package(&build, "scx_now-*.pkg.tar*")
}

#[test]
#[ignore = "slow; run by make test-install"]
fn rpmbuild_builds_the_fedora_package() -> Result<()> {
    check_package(
        "rpmbuild --nodeps --define \"_topdir $PWD\" -tb scx_now-*.tar.gz",
        "RPMS/*/scx_now-*.rpm",
    )
}

/// Runs `cargo install` outside the checkout, after `prepare`, and has the result schedule a guest.
fn install_and_schedule(prepare: &str, source: &str) -> Result<()> {
    let outside = tempfile::tempdir()?;
    let target = concat!(env!("CARGO_TARGET_TMPDIR"), "/install");
    shell(&format!(
        "export CARGO_TARGET_DIR={target} && cd {} && {prepare} && cargo install --locked --root . {source}",
        outside.path().display()
    ))?;
    let program = outside.path().join("bin/scx_now");
    ensure!(!shell(&format!("ldd {}", program.display()))?.contains("seccomp"));
    let image = Image::new()?;
    image.add(&program)?;
    boot(&image, "timeout 30 scx_now --stats 1 --json | grep -m 1 '\"wakeups\":[1-9]'")
}

#[test]
#[ignore = "slow; run by make test-install"]
fn cargo_installs_from_git() -> Result<()> {
    install_and_schedule("true", &format!("--git file://{SOURCE} scx_now"))
}

#[test]
#[ignore = "slow; run by make test-install"]
fn cargo_installs_the_packaged_crate() -> Result<()> {
    let package = format!(
        "cargo package --allow-dirty --no-verify --manifest-path {SOURCE}/Cargo.toml -p scx_now && \
         tar -xf $CARGO_TARGET_DIR/package/scx_now-*.crate"
    );
    install_and_schedule(&package, "--path scx_now-*")
}
