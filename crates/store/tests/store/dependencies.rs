//! What a program gets by depending on the libraries.

use std::process::Command;

#[test]
fn no_library_brings_the_embedded_dynamodb() {
    let emulator = ["dynaport-local", "dynoxide-rs", "libsqlite3-sys"];
    for library in ["dynamo", "store", "queue", "buffer", "transfer", "gateway"] {
        let tree = Command::new(env!("CARGO"))
            .args(["tree", "--frozen", "--edges=normal,build", "--prefix=none"])
            .arg(format!("--package=dynaport-{library}"))
            .output()
            .unwrap();
        assert!(tree.status.success(), "{}", String::from_utf8_lossy(&tree.stderr));
        let tree = String::from_utf8(tree.stdout).unwrap();
        let has = |package: &str| tree.lines().any(|line| line.split(' ').next() == Some(package));
        assert!(has("aws-sdk-dynamodb"), "{tree}");
        assert!(!emulator.into_iter().any(has), "{library}:\n{tree}");
        // The gateway serves its metrics over HTTP.
        assert_eq!(has("axum"), library == "gateway", "{library}");
    }
}
