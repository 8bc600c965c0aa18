//! Finding etcd, kube-apiserver and the other programs, and installing them once if need be.

use std::{
    env, fs,
    path::{Path, PathBuf},
    process::Command,
    sync::LazyLock,
};

use anyhow::{Context, bail, ensure};
use sha2::{Digest, Sha512};

const CONDA_PACKAGES: [&str; 4] = ["kubernetes-server=1.34", "kubernetes-client=1.34", "kubernetes-helm", "etcd"];
const ARCHIVES: &str = "https://github.com/kubernetes-sigs/controller-tools/releases/download/envtest-v1.34.1";

/// This machine's name among the archives, and that archive's SHA-512.
fn archive() -> anyhow::Result<(&'static str, &'static str)> {
    Ok(match (env::consts::OS, env::consts::ARCH) {
        ("macos", "x86_64") => (
            "darwin-amd64",
            "d9e0464dc1708c36ab41147b5e364c8b8e201eafc14c299dcbe58ebeaa82c651b8e834647167a951ded8c6d08c616aadbae1673a54743f9c8fa15a278c78c0c0",
        ),
        ("macos", "aarch64") => (
            "darwin-arm64",
            "43d7c10b74100d20044df7c73be03e26f8243a9cb7c1d3035e581ee7bb0c7ffcaf759b9e182186b5bb2f47d1608835414ca443181a02d9ecb6c9cf04b43e3809",
        ),
        ("linux", "x86_64") => (
            "linux-amd64",
            "c5e7c237ae18a8c65d0df1214b864ecd19aa9ff4f1383dbd477c202546d778c0f74efe15750ec38f57d8de26ba17cd62f404446cdd3c975399a5d4589de35cdd",
        ),
        ("linux", "aarch64") => (
            "linux-arm64",
            "bf13d2456183e66d084e28e1c9eed6a408fb77a06d8d1fd0461a7d9bc0c90b63d29ea67870b28f80d1f992acb026007d6f43987753c859c81d6a78bc1ca2c903",
        ),
        (os, arch) => bail!("there is no archive for {os} on {arch}"),
    })
}

/// The path of a program. One that the control plane's source lacks may come from `PATH`.
pub fn tool(name: &str) -> PathBuf {
    static DIR: LazyLock<anyhow::Result<PathBuf>> = LazyLock::new(directory);
    let remedy = "Install micromamba, mamba or conda, or point KUBEBUILDER_ASSETS at a directory that has it.";
    let dir = DIR.as_ref().unwrap_or_else(|error| panic!("cannot get etcd and kube-apiserver: {error:#}. {remedy}"));
    let found = Some(dir.join(name)).filter(|path| path.exists()).or_else(|| on_path(name));
    found.unwrap_or_else(|| panic!("{name} is neither in {} nor on PATH. {remedy}", dir.display()))
}

fn on_path(name: &str) -> Option<PathBuf> {
    env::split_paths(&env::var_os("PATH")?).map(|dir| dir.join(name)).find(|path| path.is_file())
}

fn directory() -> anyhow::Result<PathBuf> {
    if let Some(assets) = env::var_os("KUBEBUILDER_ASSETS").filter(|assets| !assets.is_empty()) {
        return Ok(std::path::absolute(assets)?);
    }
    let cache = env::var_os("XDG_CACHE_HOME").map(PathBuf::from).or_else(|| Some(env::home_dir()?.join(".cache")));
    let cache = cache.context("there is no home directory")?.join("aws-ccm");
    if let Some(conda) = ["micromamba", "mamba", "conda"].into_iter().find_map(on_path) {
        let prefix = cache.join("conda-1.34");
        install_once(&prefix, || {
            run(Command::new(conda)
                .args(["create", "-y", "-q", "--override-channels", "-c", "conda-forge", "-p"])
                .arg(&prefix)
                .args(CONDA_PACKAGES))
        })?;
        return Ok(prefix.join("bin"));
    }
    let (platform, sha512) = archive()?;
    unpack(&format!("{ARCHIVES}/envtest-v1.34.1-{platform}.tar.gz"), sha512, &cache.join("envtest-1.34.1"))
}

/// Downloads and unpacks an envtest archive, unless that is done, and returns the directory with its programs.
pub fn unpack(url: &str, sha512: &str, dir: &Path) -> anyhow::Result<PathBuf> {
    install_once(dir, || {
        fs::create_dir_all(dir)?;
        let archive = dir.join("archive.tar.gz");
        run(Command::new("curl")
            .args(["--fail", "--silent", "--show-error", "--location", "--noproxy", "127.0.0.1", url, "--output"])
            .arg(&archive))?;
        ensure!(digest(&fs::read(&archive)?) == sha512, "{url} does not have the expected SHA-512");
        run(Command::new("tar").arg("-xzf").arg(&archive).arg("-C").arg(dir))?;
        Ok(fs::remove_file(archive)?)
    })?;
    Ok(dir.join("controller-tools/envtest"))
}

pub fn digest(bytes: &[u8]) -> String {
    Sha512::digest(bytes).iter().map(|byte| format!("{byte:02x}")).collect()
}

/// Other processes wait for the one that installs, and an install that was cut short is started afresh.
fn install_once(dir: &Path, install: impl FnOnce() -> anyhow::Result<()>) -> anyhow::Result<()> {
    fs::create_dir_all(dir.parent().context("no parent directory")?)?;
    let lock = fs::File::create(dir.with_added_extension("lock"))?;
    lock.lock()?;
    let done = dir.join(".installed");
    if !done.exists() {
        eprintln!("Installing the control plane in {}, once.", dir.display());
        if dir.exists() {
            fs::remove_dir_all(dir)?;
        }
        install()?;
        fs::write(done, "")?;
    }
    Ok(())
}

fn run(command: &mut Command) -> anyhow::Result<()> {
    let program = command.get_program().to_owned();
    let output = command.output().with_context(|| format!("cannot run {program:?}"))?;
    ensure!(output.status.success(), "{program:?} failed: {}", String::from_utf8_lossy(&output.stderr).trim());
    Ok(())
}
