// SPDX-License-Identifier: GPL-2.0-only
//! Booting a real kernel under QEMU, from an initramfs that holds just the programs to run.
//! A guest has no network and no disk, and is killed when its time is up.

use std::fmt;
use std::fs::{self, File};
use std::io::{BufRead, BufReader};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use anyhow::{Context, Result, anyhow, ensure};
use tempfile::TempDir;

use crate::task::LOCKSTEP;

/// How long each CPU runs before the next has its turn, and so the resolution of counted time.
const STRETCH_NS: u32 = 2048;
/// Under emulation the kernel would distrust the TSC, and fall back to a slow clock. Its tests of
/// its ciphers would run beside the first workloads.
pub(crate) const KERNEL_OPTIONS: &str = "tsc=reliable cryptomgr.notests";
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
ip link set lo up
ulimit -n 65536
exec >/dev/ttyS1
sh /command
echo guest exit: $?
exec >/dev/null
poweroff -f
";

/// Runs one of the project's set-up scripts, and returns the path that it prints.
pub fn script(name: &str, args: &[&str]) -> Result<PathBuf> {
    let path = Path::new(env!("CARGO_MANIFEST_DIR")).join("../scripts").join(name);
    let output = Command::new(path).args(args).stderr(Stdio::inherit()).output()?;
    ensure!(output.status.success(), "scripts/{name} failed");
    Ok(String::from_utf8(output.stdout)?.trim().into())
}

/// A kernel image, with its configuration beside it.
#[derive(Clone, Debug)]
pub struct Kernel {
    pub(crate) image: PathBuf,
    pub release: String,
}

impl Kernel {
    /// `newest`, a series such as `6.18`, or the path of a `vmlinuz-RELEASE`.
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

    fn config(&self) -> PathBuf {
        self.image.with_file_name(format!("config-{}", self.release))
    }
}

/// The rate of the running kernel's tick, at which its coarse clock advances.
pub fn own_hz() -> Option<u32> {
    let tick = nix::time::ClockId::CLOCK_MONOTONIC_COARSE.res().ok()?;
    Some((1e9 / tick.tv_nsec() as f64).round() as u32)
}

/// Some hosts have the device but not the hardware behind it.
pub fn kvm_works() -> bool {
    let cpus = fs::read_to_string("/proc/cpuinfo").unwrap_or_default();
    cpus.split_whitespace().any(|flag| flag == "vmx" || flag == "svm")
        && File::options().write(true).open("/dev/kvm").is_ok()
}

/// QEMU's first thread fires the guest's timers. On a small host it would wait for milliseconds
/// behind the threads that emulate CPUs, so it alone is made real-time, where that is allowed.
fn prompt_timers() -> &'static [&'static str] {
    const CHRT: [&str; 4] = ["chrt", "--reset-on-fork", "--fifo", "1"];
    let probe = Command::new(CHRT[0]).args(&CHRT[1..]).arg("true").output();
    if probe.is_ok_and(|output| output.status.success()) { &CHRT } else { &[] }
}

/// Does each job, two to four at a time, as the host has CPUs.
pub fn side_by_side<T: Sync>(jobs: &[T], run: impl Fn(&T) -> Result<()> + Sync) -> Result<()> {
    let next = AtomicUsize::new(0);
    let worker =
        || std::iter::from_fn(|| jobs.get(next.fetch_add(1, Ordering::Relaxed))).try_for_each(&run);
    // A guest may take its whole 3 GB.
    let count = std::thread::available_parallelism()?.get().clamp(2, 4);
    std::thread::scope(|scope| {
        let threads: Vec<_> = (0..count).map(|_| scope.spawn(worker)).collect();
        threads.into_iter().try_for_each(|thread| thread.join().ok().context("a job panicked")?)
    })
}

/// Finds a program on the host.
pub fn which(program: &str) -> Result<PathBuf> {
    let path = std::env::var("PATH").unwrap_or_default() + ":/usr/sbin:/sbin";
    std::env::split_paths(&path)
        .map(|directory| directory.join(program))
        .find(|path| path.is_file())
        .with_context(|| format!("{program} is missing; the make targets install it"))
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

/// The hardware of a guest.
#[derive(Clone, Copy, Debug)]
pub struct Machine {
    /// As QEMU's `-smp` takes it.
    pub cpus: &'static str,
    /// Time advances with the instructions of each CPU, in lockstep, whatever the host does.
    pub counted: bool,
    /// In counted time an instruction takes 2 to this power nanoseconds.
    pub shift: u8,
    pub qemu: &'static str,
    pub cmdline: &'static str,
}

impl Machine {
    pub const COUNTED: Self = Self { shift: 3, ..Self::lockstep("1") };
    pub const TWO_CPUS: Self = Self { cpus: "2", counted: false, shift: 0, qemu: "", cmdline: "" };

    /// At 1 ns an instruction.
    pub const fn lockstep(cpus: &'static str) -> Self {
        Self { cpus, counted: true, ..Self::TWO_CPUS }
    }

    /// The emulator and its options for the clock, and what the guest has to be told of that.
    fn emulator(&self) -> Result<(PathBuf, String, String)> {
        if self.counted {
            let options = format!(
                "-L /usr/share/seabios -L /usr/share/qemu -accel tcg -cpu max,-la57 \
                 -icount shift={},sleep=off -rtc clock=vm",
                self.shift
            );
            return Ok((script("qemu.sh", &[])?, options, format!("{LOCKSTEP}={}", self.shift)));
        }
        let options = match kvm_works() {
            true => "-accel kvm -accel tcg,thread=multi",
            false => "-accel tcg,thread=multi",
        };
        Ok((which("qemu-system-x86_64")?, options.into(), String::new()))
    }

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
        let (emulator, accelerator, clock) = self.emulator()?;
        let mut qemu = Command::new("timeout")
            .args(["--foreground", "-s", "KILL", &timeout.as_secs().to_string()])
            .args(if self.counted { &[] } else { prompt_timers() })
            .env("QEMU_LOCKSTEP", (STRETCH_NS >> self.shift).to_string())
            .arg(emulator)
            .args("-nodefaults -display none -no-reboot -m 3G -smp".split(' '))
            .arg(self.cpus)
            .args(accelerator.split(' ').chain(self.qemu.split_whitespace()))
            .arg("-kernel")
            .arg(kernel.quickest_image())
            .arg("-initrd")
            .arg(image.pack(kernel, command)?)
            .args([
                "-append",
                &format!("console=ttyS0 quiet panic=-1 {KERNEL_OPTIONS} {clock} {}", self.cmdline),
            ])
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
        let stale = accelerator.ends_with("multi") && !kvm_works() && log.contains(" int3: 0000 ");
        Err(if stale { error.context(StaleBreakpoint) } else { error })
    }
}
