// SPDX-License-Identifier: GPL-2.0-only
//! Booting a real kernel under QEMU, from an initramfs that holds just the programs to run.
//! A guest has no network and no disk, and is killed when its time is up.

use std::fmt;
use std::fs::{self, File};
use std::io::{BufRead, BufReader};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::time::Duration;

use anyhow::{Context, Result, anyhow, ensure};
use tempfile::TempDir;

use crate::host::{kvm_works, prompt_timers, script, which};
use crate::machine::{Launch, MEMORY_MB, Machine, Model};

/// Under emulation the kernel would distrust the TSC, and fall back to a slow clock. Its tests of
/// its ciphers would run beside the first workloads.
pub(crate) const KERNEL_OPTIONS: &str = "tsc=reliable cryptomgr.notests";
const CLOCK_DRIVER: &str = "drivers/cpufreq/acpi-cpufreq";
const EXIT_MARK: &str = "guest exit: ";

/// The second serial port carries the command's output; the first is the kernel's console.
const INIT: &str = "#!/bin/busybox sh
/bin/busybox --install -s /bin
export PATH=/usr/local/bin:/usr/bin:/bin
mount -t proc proc /proc
mount -t sysfs sysfs /sys
mount -t devtmpfs dev /dev
mount -t cgroup2 cgroup /sys/fs/cgroup
mount -t debugfs debug /sys/kernel/debug 2>/dev/null
mount -t tracefs trace /sys/kernel/tracing
mkdir /dev/shm && mount -t tmpfs shm /dev/shm
[ -e /driver.ko.xz ] && unxz /driver.ko.xz && insmod /driver.ko
ip link set lo up
ulimit -n 65536
exec >/dev/ttyS1
sh /command
echo guest exit: $?
# This waits until the port has sent everything.
stty -F /dev/ttyS1 -echo
poweroff -f
";

/// A kernel image, with its configuration beside it.
#[derive(Clone, Debug)]
pub struct Kernel {
    pub(crate) image: PathBuf,
    pub release: String,
}

impl Kernel {
    /// `newest`, `rt`, a series such as `6.18`, or the path of a `vmlinuz-RELEASE` or of a patch.
    pub fn fetch(name: &str) -> Result<Self> {
        let image = script("kernel.sh", &[name])?;
        let name = image.file_name().unwrap_or_default().to_string_lossy();
        let release = name.strip_prefix("vmlinuz-").unwrap_or(&name).into();
        Ok(Self { image, release })
    }

    /// The rate of its tick, if its configuration is at hand.
    pub fn hz(&self) -> Option<u32> {
        let config = fs::read_to_string(self.config()).ok()?;
        config.lines().find_map(|line| line.strip_prefix("CONFIG_HZ=")?.parse().ok())
    }

    /// An emulator takes ten seconds to decompress a kernel, so one that can be is booted plain.
    fn quickest_image(&self) -> PathBuf {
        let plain = self.image.with_file_name(format!("vmlinux-{}", self.release));
        if plain.exists() { plain } else { self.image.clone() }
    }

    fn module(&self, name: &str) -> Result<PathBuf> {
        let path = format!("../lib/modules/{}/kernel/{name}.ko.xz", self.release);
        let path = self.image.with_file_name(path);
        ensure!(
            path.exists(),
            "this machine needs {}; use one of Debian's kernels",
            path.display()
        );
        Ok(path)
    }

    pub fn has_clocks(&self) -> bool {
        self.module(CLOCK_DRIVER).is_ok()
    }

    fn config(&self) -> PathBuf {
        self.image.with_file_name(format!("config-{}", self.release))
    }
}

/// The files of a guest.
pub struct Image {
    directory: TempDir,
}

impl Image {
    pub fn new() -> Result<Self> {
        let image = Self::empty()?;
        for name in ["proc", "sys", "dev", "tmp", "boot", "etc", "var/run"] {
            fs::create_dir_all(image.root().join(name))?;
        }
        image.add_at(&which("busybox")?, Path::new("/bin/busybox"))?;
        image.write("init", INIT)?;
        image.write("etc/passwd", "root:x:0:0::/:\nnobody:x:65534:65534::/:\n")?;
        image.write("etc/hosts", "127.0.0.1 localhost\n")?;
        image.write("etc/group", "root:x:0:\n")?;
        Ok(image)
    }

    /// For a caller that brings a whole system, `/init` included.
    pub fn empty() -> Result<Self> {
        let image = Self { directory: TempDir::with_prefix("scx_now-guest.")? };
        fs::create_dir(image.root())?;
        Ok(image)
    }

    pub fn root(&self) -> PathBuf {
        self.directory.path().join("root")
    }

    /// Where on the host the cache model writes its counts.
    pub fn profile(&self) -> PathBuf {
        self.directory.path().join("profile")
    }

    /// Writes an executable file.
    pub fn write(&self, name: &str, text: &str) -> Result<()> {
        let path = self.root().join(name);
        fs::write(&path, text)?;
        Ok(fs::set_permissions(path, fs::Permissions::from_mode(0o755))?)
    }

    /// Copies a file, and the libraries that it needs if it is a program.
    pub fn add_at(&self, from: &Path, to: &Path) -> Result<()> {
        let copy = |from: &Path, to: &Path| -> Result<()> {
            let to = self.root().join(to.strip_prefix("/")?);
            fs::create_dir_all(to.parent().context("no directory")?)?;
            if !to.exists() {
                fs::copy(from, to).with_context(|| format!("cannot copy {}", from.display()))?;
            }
            Ok(())
        };
        copy(from, to)?;
        let libraries = String::from_utf8(Command::new("ldd").arg(from).output()?.stdout)?;
        for library in libraries.split_whitespace().filter(|word| word.starts_with('/')) {
            copy(Path::new(library), Path::new(library))?;
        }
        Ok(())
    }

    /// Copies a directory, and the libraries that the programs in it need.
    pub fn add_tree(&self, from: &Path, to: &Path) -> Result<()> {
        fs::create_dir_all(self.root().join(to.strip_prefix("/")?))?;
        for entry in fs::read_dir(from)? {
            let (entry, metadata) =
                entry.and_then(|entry| Ok((entry.path(), entry.metadata()?)))?;
            let to = to.join(entry.strip_prefix(from)?);
            match (metadata.is_dir(), metadata.permissions().mode() & 0o100) {
                (true, _) => self.add_tree(&entry, &to)?,
                (false, 0) => drop(fs::copy(entry, self.root().join(to.strip_prefix("/")?))?),
                (false, _) => self.add_at(&entry, &to)?,
            }
        }
        Ok(())
    }

    /// Puts a program on the guest's `PATH`.
    pub fn add(&self, program: &Path) -> Result<()> {
        let name = program.file_name().context("no file name")?;
        self.add_at(program, &Path::new("/usr/local/bin").join(name))
    }

    fn pack(&self, kernel: &Kernel, command: &str) -> Result<PathBuf> {
        self.write("command", command)?;
        // Without it, the kernel has to offer /proc/config.gz.
        if kernel.config().exists() {
            fs::copy(kernel.config(), self.root().join(format!("boot/config-{}", kernel.release)))?;
        }
        let archive = self.directory.path().join("initramfs");
        let packed = Command::new("sh")
            .args(["-c", "find . | cpio --quiet -o -H newc -R 0:0"])
            .current_dir(self.root())
            .stdout(File::create(&archive)?)
            .status()?;
        ensure!(packed.success(), "cpio failed");
        Ok(archive)
    }
}

/// A fault of the emulator's, after which the guest may be booted again. While one emulated CPU
/// patches kernel code, as attaching and detaching do, another can translate the breakpoint that
/// stands there meanwhile, and run it after it has gone.
#[derive(Debug)]
pub struct StaleBreakpoint;

impl StaleBreakpoint {
    /// It spares most attachments, so more than this in one run is something else.
    pub const MAX_BOOTS: usize = 5;
}

impl fmt::Display for StaleBreakpoint {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        out.write_str("QEMU ran a breakpoint that the guest's kernel had already removed")
    }
}

impl Machine {
    /// Boots, runs a shell command as root, and hands over each line that it prints.
    pub fn run(
        &self,
        kernel: &Kernel,
        image: &Image,
        command: &str,
        timeout: Duration,
        mut on_line: impl FnMut(&str),
    ) -> Result<()> {
        let console = image.directory.path().join("console");
        let Launch { emulator, options, cmdline } = self.launch(&image.profile())?;
        fs::write(image.profile(), "")?;
        if self.model == Model::Clocks {
            image.add_at(&kernel.module(CLOCK_DRIVER)?, "/driver.ko.xz".as_ref())?;
        }
        let mut qemu = Command::new("timeout");
        self.set_environment(&mut qemu);
        let mut qemu = qemu
            .args(["--foreground", "-s", "KILL", &timeout.as_secs().to_string()])
            .args(if self.counted { &[] } else { prompt_timers() })
            .arg(emulator)
            .args(format!("-nodefaults -display none -no-reboot -m {MEMORY_MB} -smp").split(' '))
            .arg(self.cpus)
            .args(options)
            .arg("-kernel")
            .arg(kernel.quickest_image())
            .arg("-initrd")
            .arg(image.pack(kernel, command)?)
            .args(["-append", &format!("console=ttyS0 quiet panic=-1 {KERNEL_OPTIONS} {cmdline}")])
            .args(["-serial", &format!("file:{}", console.display()), "-serial", "stdio"])
            .stdin(Stdio::null())
            .stdout(Stdio::piped())
            .stderr(File::create(console.with_file_name("qemu"))?)
            .spawn()?;

        let mut exit = None;
        for line in BufReader::new(qemu.stdout.take().context("no output")?).split(b'\n') {
            let line = line?;
            let line = String::from_utf8_lossy(&line);
            match line.trim_end().strip_prefix(EXIT_MARK) {
                Some(code) => exit = Some(code.to_string()),
                None => on_line(line.trim_end()),
            }
        }
        qemu.wait()?;
        let problem = match exit.as_deref() {
            Some("0") => return Ok(()),
            Some(code) => format!("the guest's command exited with {code}"),
            None => format!("the guest crashed, or ran for over {} s", timeout.as_secs()),
        };
        let logs = [console.clone(), console.with_file_name("qemu")]
            .map(|log| fs::read(log).unwrap_or_default());
        let log = String::from_utf8_lossy(&logs.concat()).into_owned();
        let lines: Vec<&str> = log.lines().collect();
        let error = anyhow!("{problem}:\n{}", lines[lines.len().saturating_sub(60)..].join("\n"));
        let stale = !self.counted && !kvm_works() && log.contains(" int3: 0000 ");
        Err(if stale { error.context(StaleBreakpoint) } else { error })
    }
}
