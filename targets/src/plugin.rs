//! Finding and installing PJRT plugins, which their makers publish as Python wheels.

use std::env;
use std::path::PathBuf;
use std::process::{Command, Stdio};

use crate::{Error, Result};

/// A pinned wheel that holds a plugin.
#[derive(Debug)]
pub struct Wheel {
    pub(crate) target: &'static str,
    pub(crate) package: &'static str,
    pub(crate) version: &'static str,
    pub(crate) library: &'static str,
}

impl Wheel {
    /// The path of the installed plugin.
    pub fn find(&self) -> Result<PathBuf> {
        let library = self.folder()?.join(self.library);
        if library.is_file() {
            return Ok(library);
        }
        let target = self.target;
        Err(Error(format!(
            "the {target} plugin is not installed: expected {}\nhelp: run `tf2hlo plugin install {target}`",
            library.display()
        )))
    }

    /// Installs the plugin unless it is there. pip fetches it, so its mirror and proxy apply.
    pub fn install(&self) -> Result<PathBuf> {
        if let Ok(library) = self.find() {
            return Ok(library);
        }
        let (folder, requirement) = (self.folder()?, format!("{}=={}", self.package, self.version));
        let fail = |why: String| Error(format!("cannot install {requirement}: {why}"));
        let in_folder = |error| fail(format!("{}: {error}", folder.display()));

        // pip works beside the final folder, so that a broken download installs nothing.
        let plugins = plugins_folder()?;
        std::fs::create_dir_all(&plugins).map_err(in_folder)?;
        let scratch = tempfile::tempdir_in(&plugins).map_err(in_folder)?;
        let unpacked = scratch.path().join("wheel");
        let python = env::var_os("PYTHON").unwrap_or("python3".into());
        let status = Command::new(&python)
            .args(["-m", "pip", "install", "--no-deps", "--only-binary=:all:", "--target"])
            .arg(&unpacked)
            .arg(&requirement)
            .env("PIP_ROOT_USER_ACTION", "ignore")
            .stdin(Stdio::null())
            .stdout(std::io::stderr())
            .status()
            .map_err(|error| fail(format!("cannot run {}: {error}", python.display())))?;
        if !status.success() {
            return Err(fail(format!("pip ended with {status}")));
        }
        if folder.exists() && self.find().is_err() {
            std::fs::remove_dir_all(&folder).map_err(in_folder)?;
        }
        // Another process may have finished the same installation first.
        let moved = std::fs::rename(&unpacked, &folder);
        self.find().or_else(|missing| Err(moved.map_or_else(in_folder, |()| missing)))
    }

    fn folder(&self) -> Result<PathBuf> {
        Ok(plugins_folder()?.join(format!("{}-{}", self.package, self.version)))
    }
}

fn plugins_folder() -> Result<PathBuf> {
    let variable = |name| env::var_os(name).filter(|v| !v.is_empty()).map(PathBuf::from);
    let data = || variable("XDG_DATA_HOME").or_else(|| Some(env::home_dir()?.join(".local/share")));
    let home = variable("TF2HLO_HOME").or_else(|| Some(data()?.join("tf2hlo")));
    home.map(|home| home.join("plugins"))
        .ok_or_else(|| Error("there is no home folder for plugins; set TF2HLO_HOME".to_owned()))
}
