//! The release workflow, as far as it can run without GitHub and a registry.

use std::path::Path;
use std::process::Command;

use berth::sandbox::Bundle;

use super::fixture::*;
use crate::harness::*;

const ROOT: &str = env!("CARGO_MANIFEST_DIR");
const VERSION: &str = env!("CARGO_PKG_VERSION");

const ACTIONLINT: Bundle = Bundle {
    title: "actionlint",
    cache_entry: "actionlint-1",
    packages: &["actionlint>=1.7.7,<2"],
    programs: &["actionlint"],
    unpacked_mib: 10,
};

#[test]
fn the_workflows_pass_actionlint() -> Result<()> {
    let mut actionlint = Command::new(ACTIONLINT.find_or_install("actionlint", BERTH.as_ref())?);
    let workflows = std::fs::read_dir(Path::new(ROOT).join(".github/workflows"))?;
    output(actionlint.current_dir(ROOT).args(workflows.flatten().map(|entry| entry.path()))).map(drop)
}

#[test]
fn a_tag_gives_archives_a_krew_manifest_and_a_chart_that_names_the_image() -> Result<()> {
    let (directory, tag) = (tempfile::tempdir()?, &format!("v{VERSION}"));
    let helm_program = helm()?.get_program().to_owned();
    let helm_directory = Path::new(&helm_program).parent().context("no folder")?;
    let path = format!("{}:{}", helm_directory.display(), std::env::var("PATH")?);
    let run = |program: &str, arguments: &[&str]| {
        output(Command::new(program).args(arguments).env("PATH", &path).current_dir(&directory))
    };
    let package = |arguments: &[&str]| run(&format!("{ROOT}/.ci/package"), arguments);
    assert_fails(package(&["check", "v99.0.0"]), "Cargo.toml has version");
    let release = ["release", tag, IMAGE, "https://example.com/team/berth", "."];
    for arch in ["amd64", "arm64"] {
        assert_fails(package(&release), &format!("linux-{arch}.tar.gz"));
        std::fs::write(directory.path().join(arch), arch)?;
        package(&["archive", tag, arch, arch, "."])?;
    }
    package(&release)?;

    assert_eq!(run("sha256sum", &["--check", "SHA256SUMS"])?.lines().count(), 4);
    let krew: Value = serde_saphyr::from_str(&std::fs::read_to_string(directory.path().join("krew-berth.yaml"))?)?;
    assert_eq!((text(&krew["spec"]["version"]), items(&krew["spec"]["platforms"]).len()), (tag.as_str(), 2));
    for platform in items(&krew["spec"]["platforms"]) {
        let prefix = format!("https://example.com/team/berth/releases/download/{tag}/");
        let archive = text(&platform["uri"]).strip_prefix(&prefix).context("the URI is not the release's")?;
        assert_eq!(run("sha256sum", &[archive])?, format!("{}  {archive}\n", text(&platform["sha256"])));
        assert_eq!(
            run("tar", &["-xOf", archive, text(&platform["bin"])])?,
            platform["selector"]["matchLabels"]["arch"]
        );
    }
    let rendered = run("helm", &["template", &format!("berth-{VERSION}.tgz"), "--kube-version", "v1.34.3"])?;
    assert_eq!(rendered.matches(IMAGE).count(), 2);
    Ok(())
}
