//! The documents say what the code does.
#![allow(clippy::unwrap_used)]

use std::fs;
use std::path::{Path, PathBuf};

use legate::Config;
use legate::config::Limits;
use legate::model::Reason;
use serde_json::Value;

fn read(path: impl AsRef<Path>) -> String {
    fs::read_to_string(Path::new(env!("CARGO_MANIFEST_DIR")).join(path)).unwrap()
}

fn pages() -> Vec<PathBuf> {
    let folders = ["docs", "spec"].into_iter().flat_map(|folder| fs::read_dir(folder).unwrap());
    let pages =
        folders.map(|entry| entry.unwrap().path()).filter(|path| path.extension().is_some_and(|kind| kind == "md"));
    pages.chain(["README.md".into()]).collect()
}

#[test]
fn the_published_schema_is_the_codes() {
    let schema = format!("{:#}\n", Config::json_schema());
    if std::env::var_os("LEGATE_UPDATE").is_some() {
        fs::write("spec/legate.schema.json", &schema).unwrap();
    }
    assert!(read("spec/legate.schema.json") == schema, "run this test with LEGATE_UPDATE=1");
}

#[test]
fn every_setting_is_documented_and_every_limit_with_its_default() {
    let (page, schema) = (read("docs/configuration.md"), Config::json_schema());
    let tables = schema["$defs"].as_object().unwrap().iter().filter(|(name, _)| *name != "TlsFiles");
    for setting in tables.filter_map(|(_, table)| table["properties"].as_object()).flat_map(|settings| settings.keys())
    {
        assert!(page.contains(&format!("`{setting}`")), "{setting}");
    }
    let Value::Object(defaults) = serde_json::to_value(Limits::default()).unwrap() else { panic!("not a table") };
    for (limit, default) in defaults {
        assert!(page.contains(&format!("| `{limit}` | `{default}` |")), "{limit} = {default}");
    }
}

#[test]
fn every_example_of_a_configuration_is_valid_and_has_no_warning() {
    let examples = pages().into_iter().flat_map(|page| {
        read(&page)
            .split("```toml\n")
            .skip(1)
            .map(|rest| (page.clone(), rest.split("```").next().unwrap().to_owned()))
            .collect::<Vec<_>>()
    });
    let warnings: Vec<_> = examples.map(|(page, example)| Config::parse(&example, &page).unwrap().warnings).collect();
    assert!(!warnings.is_empty() && warnings.iter().all(Vec::is_empty), "{warnings:?}");
}

#[test]
fn the_configurations_in_deploy_are_valid_and_have_no_warning() {
    let config_map = read("deploy/kubernetes/config.yaml");
    for text in [&read("deploy/compose/config/legate.toml"), config_map.split_once("legate.toml: |").unwrap().1] {
        let config = Config::parse(text, Path::new("legate.toml")).unwrap();
        assert!(config.warnings.is_empty() && !config.agents.is_empty(), "{:?}", config.warnings);
    }
}

#[test]
fn every_reason_is_documented_with_its_status() {
    let page = read("docs/calling.md");
    for reason in Reason::ALL {
        let is_its_row =
            |row: &str| row.contains(&format!("`{reason}`")) && row.contains(&format!("| {} |", reason.http_status()));
        assert!(page.lines().any(is_its_row), "{reason}");
    }
}

#[test]
fn every_link_within_the_project_leads_somewhere() {
    for page in pages() {
        for link in read(&page)
            .split("](")
            .skip(1)
            .map(|rest| rest.split(')').next().unwrap())
            .filter(|link| !link.contains("://"))
        {
            let (file, heading) = link.split_once('#').unwrap_or((link, ""));
            let target = if file.is_empty() { page.clone() } else { page.with_file_name(file) };
            let is_heading = |line: &str| {
                line.trim_start_matches(['#', ' ']).to_lowercase().replace('`', "").replace(' ', "-") == heading
            };
            assert!(
                target.exists() && (heading.is_empty() || read(&target).lines().any(is_heading)),
                "{}: {link}",
                page.display()
            );
        }
    }
}
