//! Finding etcd, kube-apiserver and the other programs, and installing them once if need be.

use std::{
    env, fs,
    os::unix::fs::PermissionsExt,
    path::{Path, PathBuf},
    process::Command,
    sync::LazyLock,
};

use anyhow::{Context, bail, ensure};
use sha2::{Digest, Sha256, Sha512};

const CONDA_PACKAGES: [&str; 4] = ["kubernetes-server=1.34", "kubernetes-client=1.34", "kubernetes-helm", "etcd"];
const ARCHIVES: &str = "https://github.com/kubernetes-sigs/controller-tools/releases/download/envtest-v1.34.1";
const KUBERNETES_RELEASE: &str = "https://dl.k8s.io/release/v1.34.1";
const HELM_RELEASE: &str = "https://get.helm.sh/helm-v3.19.0";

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

/// The path of a program. One that the control plane's source lacks comes from `PATH`, or from its project's releases.
pub fn tool(name: &str) -> PathBuf {
    static DIR: LazyLock<anyhow::Result<PathBuf>> = LazyLock::new(directory);
    let remedy = "Install micromamba, mamba or conda, or point KUBEBUILDER_ASSETS at a directory that has it.";
    let dir = DIR.as_ref().unwrap_or_else(|error| panic!("cannot get etcd and kube-apiserver: {error:#}. {remedy}"));
    let found = Some(dir.join(name)).filter(|path| path.exists()).or_else(|| on_path(name));
    found
        .map_or_else(|| Release::of(name, KUBERNETES_RELEASE, HELM_RELEASE)?.install(&cache()?), Ok)
        .unwrap_or_else(|error| panic!("{name} is neither in {} nor on PATH, and {error:#}. {remedy}", dir.display()))
}

/// A program as its project publishes it.
pub struct Release {
    pub url: String,
    /// A file that begins with the download's SHA-256.
    pub checksum_url: String,
    /// Where the program is in the download, if that is an archive.
    pub member: Option<String>,
}

impl Release {
    /// `kubernetes` and `helm` are how the addresses of those projects' downloads begin.
    pub fn of(name: &str, kubernetes: &str, helm: &str) -> anyhow::Result<Self> {
        let (platform, _) = archive()?;
        match name {
            "helm" => {
                let url = format!("{helm}-{platform}.tar.gz");
                Ok(Self { checksum_url: format!("{url}.sha256sum"), url, member: Some(format!("{platform}/helm")) })
            }
            "kube-scheduler" | "kube-controller-manager" if env::consts::OS == "linux" => {
                let url = format!("{kubernetes}/bin/{}/{name}", platform.replace('-', "/"));
                Ok(Self { checksum_url: format!("{url}.sha256"), url, member: None })
            }
            _ => bail!("there is no download of it for {platform}"),
        }
    }

    /// Downloads it into `cache`, unless that is done, and returns the program's path.
    pub fn install(&self, cache: &Path) -> anyhow::Result<PathBuf> {
        let dir = cache.join(format!("release-{:.16}", hex::encode(Sha256::digest(&self.url))));
        let file = dir.join(self.url.rsplit('/').next().unwrap_or_default());
        install_once(&dir, || {
            let published = download(&self.checksum_url, &dir.join("checksum"))?;
            let actual = hex::encode(Sha256::digest(download(&self.url, &file)?));
            ensure!(published.starts_with(actual.as_bytes()), "{} does not have its published SHA-256", self.url);
            match self.member {
                Some(_) => extract(&file, &dir),
                None => Ok(fs::set_permissions(&file, fs::Permissions::from_mode(0o755))?),
            }
        })?;
        Ok(self.member.as_ref().map_or(file, |member| dir.join(member)))
    }
}

fn cache() -> anyhow::Result<PathBuf> {
    let cache = env::var_os("XDG_CACHE_HOME").map(PathBuf::from).or_else(|| Some(env::home_dir()?.join(".cache")));
    Ok(cache.context("there is no home directory")?.join("aws-ccm"))
}

/// Also returns the content.
fn download(url: &str, file: &Path) -> anyhow::Result<Vec<u8>> {
    let options = ["--fail", "--silent", "--show-error", "--location", "--create-dirs", "--noproxy", "127.0.0.1"];
    run(Command::new("curl").args(options).arg(url).arg("--output").arg(file))
        .with_context(|| format!("cannot download {url}"))?;
    Ok(fs::read(file)?)
}

/// Removes the archive afterwards.
fn extract(archive: &Path, dir: &Path) -> anyhow::Result<()> {
    run(Command::new("tar").arg("-xzf").arg(archive).arg("-C").arg(dir))?;
    Ok(fs::remove_file(archive)?)
}

fn on_path(name: &str) -> Option<PathBuf> {
    env::split_paths(&env::var_os("PATH")?).map(|dir| dir.join(name)).find(|path| path.is_file())
}

fn directory() -> anyhow::Result<PathBuf> {
    if let Some(assets) = env::var_os("KUBEBUILDER_ASSETS").filter(|assets| !assets.is_empty()) {
        return Ok(std::path::absolute(assets)?);
    }
    let cache = cache()?;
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
        let archive = dir.join("archive.tar.gz");
        ensure!(digest(&download(url, &archive)?) == sha512, "{url} does not have the expected SHA-512");
        extract(&archive, dir)
    })?;
    Ok(dir.join("controller-tools/envtest"))
}

pub fn digest(bytes: &[u8]) -> String {
    hex::encode(Sha512::digest(bytes))
}

/// Other processes wait for the one that installs, and an install that was cut short is started afresh.
fn install_once(dir: &Path, install: impl FnOnce() -> anyhow::Result<()>) -> anyhow::Result<()> {
    fs::create_dir_all(dir.parent().context("no parent directory")?)?;
    let lock = fs::File::create(dir.with_added_extension("lock"))?;
    lock.lock()?;
    let done = dir.join(".installed");
    if !done.exists() {
        eprintln!("Installing programs for the sandbox in {}, once.", dir.display());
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
