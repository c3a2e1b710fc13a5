//! Finding and installing PJRT plugins, which their makers publish as Python wheels.

use std::env;
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::sync::OnceLock;

use crate::{Error, Result};

/// The folders in which Python has its packages, when this runs inside Python.
static PACKAGES: OnceLock<Vec<PathBuf>> = OnceLock::new();

/// Lets plugins also be found among the packages that pip put into these folders.
pub fn search_packages(folders: Vec<PathBuf>) {
    PACKAGES.get_or_init(|| folders);
}

/// The pinned wheel that holds a plugin, and those that the plugin needs.
#[derive(Debug)]
pub struct Wheels {
    pub(crate) platform: &'static str,
    pub(crate) package: &'static str,
    pub(crate) version: &'static str,
    pub(crate) library: &'static str,
    pub(crate) to_compile: &'static [&'static str],
    pub(crate) to_run: &'static [&'static str],
}

impl Wheels {
    /// The path of the installed plugin, which must have its `libraries` beside it to run.
    pub fn find(&self, libraries: bool) -> Result<PathBuf> {
        if let Some(library) = self.among_packages(libraries) {
            return Ok(library);
        }
        let (full, wanted) =
            (self.folder(true)?.join(self.library), self.folder(libraries)?.join(self.library));
        if let Some(library) = [&full, &wanted].into_iter().find(|library| library.is_file()) {
            return Ok(library.clone());
        }
        let (platform, command) = (self.platform, self.command(libraries));
        let what = if self.adds(libraries) { " with the libraries that running needs" } else { "" };
        Err(Error(format!(
            "the {platform} plugin is not installed{what}: expected {}\nhelp: run `{command}`",
            wanted.display()
        )))
    }

    fn requirements(&self, libraries: bool) -> Vec<String> {
        let others = self.to_compile.iter().chain(if libraries { self.to_run } else { &[] });
        std::iter::once(format!("{}=={}", self.package, self.version))
            .chain(others.map(|&it| it.to_owned()))
            .collect()
    }

    fn among_packages(&self, libraries: bool) -> Option<PathBuf> {
        let record =
            |requirement: &String| format!("{}.dist-info", requirement.replace('-', "_").replace("==", "-"));
        let has_all = |folder: &&PathBuf| {
            self.requirements(libraries).iter().all(|it| folder.join(record(it)).is_dir())
        };
        Some(PACKAGES.get()?.iter().find(has_all)?.join(self.library))
    }

    /// The command that installs the plugin.
    pub fn command(&self, libraries: bool) -> String {
        let flag = if self.adds(libraries) { " --libraries" } else { "" };
        format!("tf2hlo plugin install {}{flag}", self.platform)
    }

    fn adds(&self, libraries: bool) -> bool {
        libraries && !self.to_run.is_empty()
    }

    /// Installs the plugin unless it is there. pip fetches it, so its mirror and proxy apply.
    pub fn install(&self, libraries: bool) -> Result<PathBuf> {
        if let Ok(library) = self.find(libraries) {
            return Ok(library);
        }
        let (folder, requirement) = (self.folder(libraries)?, format!("{}=={}", self.package, self.version));
        let fail = |why: String| Error(format!("cannot install {requirement}: {why}"));
        let in_folder = |error| fail(format!("{}: {error}", folder.display()));

        // pip works beside the final folder, so that a broken download installs nothing.
        let plugins = plugins_folder()?;
        std::fs::create_dir_all(&plugins).map_err(in_folder)?;
        let scratch = tempfile::tempdir_in(&plugins).map_err(in_folder)?;
        let unpacked = scratch.path().join("wheel");
        let python = python_with_pip().map_err(fail)?;
        let status = Command::new(&python)
            .args(["-m", "pip", "install", "--no-deps", "--no-compile", "--only-binary=:all:"])
            // No Python code of the wheels is used, so the version of Python must not matter.
            .args(["--python-version=3.13", "--target"])
            .arg(&unpacked)
            .args(self.requirements(libraries))
            // The user's settings for where packages go are not meant for a folder of our own.
            .args(["--no-user", "--prefix=", "--root=/"])
            .env("PIP_REQUIRE_VIRTUALENV", "0")
            .env_remove("PIP_REQUIRE_VENV")
            .env("PIP_ROOT_USER_ACTION", "ignore")
            .stdin(Stdio::null())
            .stdout(std::io::stderr())
            .status()
            .map_err(|error| fail(format!("cannot run {}: {error}", python.display())))?;
        if !status.success() {
            return Err(fail(format!("pip ended with {status}")));
        }
        if folder.exists() && self.find(libraries).is_err() {
            std::fs::remove_dir_all(&folder).map_err(in_folder)?;
        }
        // Another process may have finished the same installation first.
        let moved = std::fs::rename(&unpacked, &folder);
        self.find(libraries).map_err(|missing| moved.map_or_else(in_folder, |()| missing))
    }

    fn folder(&self, libraries: bool) -> Result<PathBuf> {
        let suffix = if self.adds(libraries) { "-libraries" } else { "" };
        Ok(plugins_folder()?.join(format!("{}-{}{suffix}", self.package, self.version)))
    }
}

/// The user's Python, or if that is a virtual environment without pip, the one that it was made from.
fn python_with_pip() -> std::result::Result<PathBuf, String> {
    let python = PathBuf::from(env::var_os("PYTHON").unwrap_or("python3".into()));
    let run = |python: &Path, arguments: [&str; 2]| Command::new(python).args(arguments).output();
    let has_pip = |python: &PathBuf| run(python, ["-c", "import pip"]).is_ok_and(|it| it.status.success());
    let base = run(&python, ["-c", "import sys; print(sys.base_prefix, end='')"])
        .map_err(|error| format!("cannot run {}: {error}", python.display()))?;
    let base = Path::new(OsStr::from_bytes(&base.stdout)).join("bin/python3");
    let help = "help: install pip, or set PYTHON to a Python that has it";
    let missing = format!("{} has no pip\n{help}", python.display());
    [python].into_iter().chain(Some(base).filter(|base| base.is_absolute())).find(has_pip).ok_or(missing)
}

fn plugins_folder() -> Result<PathBuf> {
    let variable = |name| env::var_os(name).filter(|v| !v.is_empty()).map(PathBuf::from);
    let data = || variable("XDG_DATA_HOME").or_else(|| Some(env::home_dir()?.join(".local/share")));
    let home = variable("TF2HLO_HOME").or_else(|| Some(data()?.join("tf2hlo")));
    home.map(|home| home.join("plugins"))
        .ok_or_else(|| Error("there is no home folder for plugins; set TF2HLO_HOME".to_owned()))
}

#[cfg(test)]
mod tests {
    use crate::{cpu, cuda, tpu};

    #[test]
    fn the_python_package_depends_on_the_same_wheels() {
        let project = include_str!("../../pyproject.toml");
        for requirement in
            [cpu::WHEELS, cuda::WHEELS, tpu::WHEELS].iter().flat_map(|it| it.requirements(true))
        {
            assert!(project.contains(&format!("\"{requirement}\"")), "{requirement}");
        }
    }
}
