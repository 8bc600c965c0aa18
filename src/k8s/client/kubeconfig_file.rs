//! Reading kubeconfig files. kube's own reader has no size limit, and its errors quote the file, tokens included.

use std::{
    env,
    path::{Path, PathBuf},
};

use anyhow::{Context, anyhow};
use kube::config::{Kubeconfig, KubeconfigError};

use crate::text;

/// Merges the files of `KUBECONFIG`, or else reads `~/.kube/config`. Like kubectl it skips a file that does not exist.
/// The result is `None` if there is no file at all.
pub fn read_default() -> anyhow::Result<Option<Kubeconfig>> {
    let paths: Vec<PathBuf> = match env::var_os("KUBECONFIG").filter(|list| !list.is_empty()) {
        Some(list) => env::split_paths(&list).collect(),
        None => Vec::from_iter(env::home_dir().map(|home| home.join(".kube/config"))),
    };
    read_all(&paths)
}

fn read_all(paths: &[PathBuf]) -> anyhow::Result<Option<Kubeconfig>> {
    let mut merged: Option<Kubeconfig> = None;
    for path in paths.iter().filter(|path| !matches!(path.try_exists(), Ok(false))) {
        merged = Some(merged.unwrap_or_default().merge(read(path)?)?);
    }
    Ok(merged)
}

pub fn read(path: &Path) -> anyhow::Result<Kubeconfig> {
    let parsed = text::read(path).map_err(anyhow::Error::from).and_then(|text| parse(&text));
    let mut file = parsed.with_context(|| format!("cannot read the kubeconfig {}", path.display()))?;
    resolve_paths(&mut file, path.parent().unwrap_or(path));
    Ok(file)
}

fn parse(text: &str) -> anyhow::Result<Kubeconfig> {
    Kubeconfig::from_yaml(text).map_err(|error| {
        let KubeconfigError::Parse(error) = error else { return error.into() };
        let place = error.location().map(|at| format!(" at line {}, column {}", at.line(), at.column()));
        anyhow!("its YAML is not that of a kubeconfig{}; check the indentation and the keys", place.unwrap_or_default())
    })
}

/// A relative path in a kubeconfig starts at the file's own `directory`.
fn resolve_paths(file: &mut Kubeconfig, directory: &Path) {
    let mut paths: Vec<Option<&mut String>> = Vec::new();
    for cluster in file.clusters.iter_mut().filter_map(|named| named.cluster.as_mut()) {
        paths.push(cluster.certificate_authority.as_mut());
    }
    for user in file.auth_infos.iter_mut().filter_map(|named| named.auth_info.as_mut()) {
        paths.extend([user.client_certificate.as_mut(), user.client_key.as_mut(), user.token_file.as_mut()]);
        // A bare command, such as `aws`, is looked for in `PATH`.
        let command = user.exec.as_mut().and_then(|plugin| plugin.command.as_mut());
        paths.push(command.filter(|command| command.contains(std::path::MAIN_SEPARATOR)));
    }
    for path in paths.into_iter().flatten().filter(|path| !path.is_empty()) {
        *path = directory.join(&*path).to_string_lossy().into_owned();
    }
}

#[cfg(test)]
mod tests {
    use std::fs;

    use super::*;

    #[test]
    fn an_error_gives_the_line_and_none_of_the_text() {
        for user in [
            "    token: secret\n   username: a\n",
            "    token: \"secret\n",
            "    exec: secret\n",
            "    token: *secret\n",
            "    token: [secret]\n",
            "    secret: 1\n    secret: 2\n",
        ] {
            let error = format!("{:#}", parse(&format!("users:\n- name: u\n  user:\n{user}")).unwrap_err());
            assert!(error.contains("at line") && !error.contains("secret"), "{user:?} gave {error}");
        }
    }

    #[test]
    fn missing_files_are_skipped_and_paths_start_at_their_own_file() {
        let directory = tempfile::tempdir().unwrap();
        let [missing, present] = ["missing", "present"].map(|name| directory.path().join(name));
        let users = "users:\n- name: u\n  user: {tokenFile: token, client-key: /key, exec: {command: aws}}\n";
        fs::write(&present, format!("\u{feff}{}", users.replace('\n', "\r\n"))).unwrap();
        assert!(read_all(std::slice::from_ref(&missing)).unwrap().is_none());

        let user = read_all(&[missing, PathBuf::new(), present]).unwrap().unwrap().auth_infos.remove(0);
        let user = user.auth_info.unwrap();
        assert_eq!(Path::new(&user.token_file.unwrap()), directory.path().join("token"));
        assert_eq!([user.client_key.unwrap(), user.exec.unwrap().command.unwrap()], ["/key", "aws"]);
    }

    #[test]
    fn a_file_that_never_ends_is_refused() {
        assert!(format!("{:#}", read(Path::new("/dev/zero")).unwrap_err()).contains("larger than 16 MiB"));
    }
}
