//! The image that `make image` writes. A small program stands in for the release binary.

use std::{fs, process::Command};

use sha2::{Digest, Sha256};

use crate::{prelude::*, sandbox::process::Scratch};

#[test]
fn the_image_is_whole_and_the_same_each_time() {
    let scratch = Scratch::default();
    let run = |program: &str, args: &[&str]| stdout_of(Command::new(program).args(args).current_dir(scratch.path()));
    let read = |path: &str| fs::read(scratch.path().join(path)).unwrap();
    for archive in ["first.tar", "second.tar"] {
        run(concat!(env!("CARGO_MANIFEST_DIR"), "/packaging/image.sh"), &["/bin/sh", "aws-ccm:1", archive]);
    }
    assert!(read("first.tar") == read("second.tar"));

    run("tar", &["-xf", "first.tar"]);
    let digest = |bytes: &[u8]| json!(format!("sha256:{}", hex::encode(Sha256::digest(bytes))));
    let blob = |reference: &Value| {
        let path = format!("blobs/{}", reference["digest"].as_str().unwrap().replace(':', "/"));
        assert_eq!([&digest(&read(&path)), &json!(read(&path).len())], [&reference["digest"], &reference["size"]]);
        path
    };
    let parse = |path: &str| serde_json::from_slice::<Value>(&read(path)).unwrap();
    let manifest = parse(&blob(&parse("index.json")["manifests"][0]));
    let [config, layer] = [&manifest["config"], &manifest["layers"][0]].map(blob);
    assert_eq!(parse("manifest.json"), json!([{ "Config": config, "RepoTags": ["aws-ccm:1"], "Layers": [layer] }]));
    run("sh", &["-c", &format!("gzip -d <{layer} >layer.tar && mkdir root && tar -xf layer.tar -C root")]);
    assert_eq!(parse(&config)["rootfs"]["diff_ids"][0], digest(&read("layer.tar")));

    assert!(read("root/bin/aws-cloud-controller-manager") == fs::read("/bin/sh").unwrap());
    assert_has(&run("find", &["root"]), &["/libc.so", "/ld-linux", "/etc/ssl/certs/ca-certificates.crt"]);
    let dockerfile = include_str!("../../Dockerfile");
    let settings = &parse(&config)["config"];
    assert_has(dockerfile, &[&format!("ENTRYPOINT {}", settings["Entrypoint"]), settings["User"].as_str().unwrap()]);
}
