//! Child processes and directories that do not outlive us, however we end.

use std::{
    fs::File,
    io::Write,
    net::TcpListener,
    os::unix::process::CommandExt,
    path::{Path, PathBuf},
    process::{Child, Command, ExitStatus, Stdio},
    sync::{
        LazyLock,
        atomic::{AtomicU16, Ordering},
    },
};

pub use rustix::process::Signal;

/// A shell that runs a command when its input closes without a word. That happens however this process dies, and in
/// a process group of its own the shell survives the Ctrl-C that kills us.
struct Watchdog(Child);

impl Watchdog {
    fn new(command: &str, argument: impl AsRef<std::ffi::OsStr>) -> Self {
        let mut shell = Command::new("sh");
        shell.args(["-c", &format!("read _ || {{ {command}; }}"), "watchdog"]).arg(argument).process_group(0);
        Self(shell.stdin(Stdio::piped()).stdout(Stdio::null()).stderr(Stdio::null()).spawn().expect("sh"))
    }
}

impl Drop for Watchdog {
    fn drop(&mut self) {
        let _ = self.0.stdin.take().map(|mut input| input.write_all(b"\n"));
        let _ = self.0.wait();
    }
}

pub struct Scratch {
    dir: tempfile::TempDir,
    _watchdog: Watchdog,
}

impl Default for Scratch {
    fn default() -> Self {
        let dir = tempfile::Builder::new().prefix("aws-ccm-").tempdir().expect("a temporary directory");
        Self { _watchdog: Watchdog::new("sleep 1; rm -rf \"$1\"", dir.path()), dir }
    }
}

impl Scratch {
    pub fn path(&self) -> &Path {
        self.dir.path()
    }

    /// A path that nothing has used yet.
    pub fn fresh(&self, name: &str) -> PathBuf {
        self.path().join(format!("{:08x}-{name}", fastrand::u32(..)))
    }

    pub fn write(&self, name: &str, content: impl AsRef<[u8]>) -> String {
        let path = self.fresh(name);
        std::fs::write(&path, content).unwrap();
        path.display().to_string()
    }
}

pub struct Process {
    child: Child,
    log: PathBuf,
    /// Dropped once the child is reaped, since its ID may then go to another process.
    watchdog: Option<Watchdog>,
}

impl Process {
    pub fn spawn(command: &mut Command, scratch: &Scratch) -> Self {
        let log = scratch.fresh("log");
        let file = File::create(&log).unwrap();
        Self::start(command.stdout(file.try_clone().unwrap()).stderr(file), log)
    }

    /// Its `log` then stays empty.
    pub fn spawn_logging_to(command: &mut Command, sink: impl Into<Stdio>, scratch: &Scratch) -> Self {
        Self::start(command.stderr(sink), scratch.fresh("log"))
    }

    fn start(command: &mut Command, log: PathBuf) -> Self {
        let child = command.stdin(Stdio::null()).spawn();
        let child = child.unwrap_or_else(|error| panic!("cannot start {:?}: {error}", command.get_program()));
        Self { watchdog: Some(Watchdog::new("kill -KILL \"$1\"", child.id().to_string())), child, log }
    }

    pub fn id(&self) -> u32 {
        self.child.id()
    }

    pub fn log_path(&self) -> &Path {
        &self.log
    }

    pub fn log(&self) -> String {
        String::from_utf8_lossy(&std::fs::read(&self.log).unwrap_or_default()).into()
    }

    pub fn signal(&self, signal: Signal) {
        if self.watchdog.is_some() {
            rustix::process::kill_process(rustix::process::Pid::from_child(&self.child), signal).unwrap();
        }
    }

    pub fn exit_status(&mut self) -> Option<ExitStatus> {
        self.child.try_wait().unwrap().inspect(|_| self.watchdog = None)
    }

    /// The end of its log, for a failing test to show.
    pub fn tail(&self) -> String {
        let log = self.log();
        let lines: Vec<_> = log.lines().collect();
        lines[lines.len().saturating_sub(25)..].join("\n")
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        let _ = self.child.kill();
        self.watchdog = None;
        let _ = self.child.wait();
    }
}

/// A port below the ephemeral range, where no outgoing connection can take it before its server binds it.
pub fn free_port() -> u16 {
    static NEXT: LazyLock<AtomicU16> = LazyLock::new(|| fastrand::u16(..12_000).into());
    let candidates = std::iter::repeat_with(|| 20_000 + NEXT.fetch_add(1, Ordering::Relaxed) % 12_000);
    candidates.take(12_000).find(|&port| TcpListener::bind(("127.0.0.1", port)).is_ok()).expect("a free port")
}
