//! Google's TPUs, through libtpu.

use std::path::Path;
use std::{env, fs};

use crate::{Setting, Topology, Wheels};

pub const WHEELS: Wheels = Wheels {
    platform: "tpu",
    package: "libtpu",
    version: "0.0.55",
    library: "libtpu/libtpu.so",
    to_compile: &[],
    to_run: &[],
};

pub const ABSENT: &str = "this machine has no TPU on its PCI bus\n\
                          help: `tf2hlo compile --target tpu:v5e:1x1` needs none";

pub const NO_F64: &str = "the program computes in f64, which a TPU emulates with less range and precision";

/// Google's network cards and disks have the same vendor number.
const PCI_VENDOR: &str = "0x1ae0";
/// v2 and v3, v4, v5p, v5e, v6e and 7x, and three newer chips.
const PCI_DEVICES: [&str; 9] =
    ["0x0027", "0x005e", "0x0062", "0x0063", "0x006f", "0x0076", "0x0083", "0x007c", "0x0056"];

pub fn is_present() -> bool {
    is_among(Path::new("/sys/bus/pci/devices"))
}

fn is_among(devices: &Path) -> bool {
    fs::read_dir(devices).into_iter().flatten().flatten().any(|device| {
        let read = |name| fs::read_to_string(device.path().join(name)).unwrap_or_default();
        read("vendor").trim() == PCI_VENDOR && PCI_DEVICES.contains(&read("device").trim())
    })
}

pub fn is_libtpu(plugin: &Path) -> bool {
    let named = |path: &Path| path.file_name().is_some_and(|name| name.to_string_lossy().contains("libtpu"));
    named(plugin) || plugin.canonicalize().is_ok_and(|path| named(&path))
}

/// Keeps libtpu from asking the cloud's metadata server what machine this is.
pub fn environment() -> Vec<(&'static str, &'static str)> {
    let mut variables = vec![("TPU_SKIP_MDS_QUERY", "1")];
    if !is_present() {
        // It complains at length without the server's answers, though a compile uses none of them.
        let answers = [
            ("TPU_ACCELERATOR_TYPE", "v5litepod-4"),
            ("TPU_WORKER_HOSTNAMES", "localhost"),
            ("TPU_WORKER_ID", "0"),
            ("TPU_LOG_DIR", "disabled"),
        ];
        variables.extend(answers.into_iter().filter(|(name, _)| env::var_os(name).is_none()));
    }
    variables
}

/// Checks the form of `v5e:2x2`. Which chips and slices exist is for libtpu to say.
pub fn check_name(name: &str) -> Result<(), String> {
    // libtpu builds a description of every chip, and the largest pod has 9,216.
    const MAX_CHIPS: u32 = 1 << 14;
    let slice = name.split_once(':').map_or("", |(_, slice)| slice);
    let sizes = slice.strip_suffix("_twisted").unwrap_or(slice).split('x');
    let chips = sizes.clone().try_fold(1_u32, |chips, size| chips.checked_mul(size.parse().ok()?));
    match (sizes.count(), chips) {
        (2 | 3, Some(1..=MAX_CHIPS)) => Ok(()),
        _ => Err("expected a chip and a slice, as in tpu:v5e:2x2 or tpu:v4:2x2x1".to_owned()),
    }
}

pub fn topology(name: &str) -> Topology {
    // A client joins the two cores of a v4 chip into one device, and a topology does not by default.
    let joined = name.starts_with("v4:").then(|| ("chip_config_name", Setting::Text("megacore".into())));
    Topology { name: name.to_owned(), options: joined.into_iter().collect() }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_cloud_network_card_is_no_tpu() {
        let bus = tempfile::tempdir().unwrap();
        let plug = |slot: &str, device: &str| {
            let folder = bus.path().join(slot);
            fs::create_dir(&folder).unwrap();
            fs::write(folder.join("vendor"), "0x1ae0\n").unwrap();
            fs::write(folder.join("device"), device).unwrap();
            is_among(bus.path())
        };
        assert!(!plug("0000:00:04.0", "0x0042\n"));
        assert!(plug("0000:00:05.0", "0x0063\n"));
    }
}
