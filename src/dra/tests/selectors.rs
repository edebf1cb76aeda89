use serde_json::json;

use super::*;
use crate::dra::pool::Pool;
use crate::dra::{Device, Selector, SliceInfo};
use crate::model::reason::{DeviceCause, DeviceProblem};

fn device(driver: &str, fields: Value) -> std::sync::Arc<Device> {
    let slice = slice("a", driver, vec![with(json!({"name": "gpu-0"}), fields)]);
    let slice = SliceInfo::of(&Deserialize::deserialize(&slice).unwrap());
    let pool = Pool::of(&[("a".into(), slice.into())].into());
    pool.devices().next().unwrap().clone()
}

fn h100() -> std::sync::Arc<Device> {
    let attributes = json!({
        "type": {"string": "gpu"}, "productName": {"string": "NVIDIA H100 80GB HBM3"}, "index": {"int": 3},
        "driverVersion": {"version": "550.90.7"}, "mig": {"bool": false}, "links": {"ints": [1, 2]},
        "resource.kubernetes.io/pcieRoot": {"string": "pci0000:3A"},
    });
    device("gpu.nvidia.com", json!({"attributes": attributes, "capacity": {"memory": {"value": "80Gi"}}}))
}

/// `G` stands for the driver's attributes, and `M` for the device's memory.
fn outcome(expression: &str, device: &Device) -> String {
    let expression = expression
        .replace("G.", "device.attributes['gpu.nvidia.com'].")
        .replace("M.", "device.capacity['gpu.nvidia.com'].memory.");
    match Selector::parse(&expression).matches(device) {
        Ok(matches) => format!("is {matches}"),
        Err(error) => DeviceProblem::from(DeviceCause::from(error)).to_string(),
    }
}

#[test]
fn selectors_mean_what_they_do_in_kubernetes() {
    let cases = [
        ("device.driver == 'gpu.nvidia.com' && G.type == 'gpu'", "is true"),
        ("G.productName.lowerAscii().matches('^.*h100.*$')", "is true"),
        ("G.productName.split(' ')[1].upperAscii() in ['A100', 'H100']", "is true"),
        ("G.productName.startsWith('NVIDIA') && !G.productName.contains('A100') && G.type.endsWith('u')", "is true"),
        ("G.productName.substring(7, 11) + G.productName.find('[0-9]+GB') == 'H10080GB'", "is true"),
        ("G.productName.replace(' ', '', 1).indexOf('H') == 6 && size(G.type) == 3", "is true"),
        ("M.compareTo(quantity('80Gi')) >= 0 && M.isGreaterThan(quantity('80G'))", "is true"),
        ("M.sub(quantity('79Gi')) == quantity('1024Mi') && M.asInteger() == 85899345920", "is true"),
        ("M.isLessThan(quantity('40Gi'))", "is false"),
        ("G.driverVersion.isGreaterThan(semver('550.9.0')) && G.driverVersion.major() == 550", "is true"),
        ("semver('v1.02', true) == semver('1.2.0') && !isSemver('1.2')", "is true"),
        ("cel.bind(gpu, device.attributes['gpu.nvidia.com'], gpu.index % 2 == 1 && !gpu.mig)", "is true"),
        ("G.index < 3.5 && G.index >= 3u && int('3') == G.index && string(G.index) == '3'", "is true"),
        ("G.index == '3'", "is false"),
        ("G.links.exists(link, link == 2) && G.links.map(it, it * 2) == [2, 4] && G.links.includes(1)", "is true"),
        ("G.links.all(link, link > 1) || G.links.exists_one(link, link > 0)", "is false"),
        ("sets.contains([1, 2, 3], G.links) && {'a': 1}['a'] == 1", "is true"),
        ("device.attributes['resource.kubernetes.io'].pcieRoot == 'pci0000:3A'", "is true"),
        // A domain that the device lacks is empty, and an attribute that it lacks is an error.
        ("has(device.attributes['other.com'].x) || 'other.com' in device.attributes", "is false"),
        ("has(G.type) && 'index' in device.attributes['gpu.nvidia.com']", "is true"),
        ("G.?profile.orValue('none') == 'none' && G.?index.hasValue()", "is true"),
        ("device.attributes[?'other.com'].?x.orValue(0) == 0", "is true"),
        ("G.profile == '1g.10gb'", "fails on a device of gpu.nvidia.com: no such key: profile; change it"),
        ("G.profile == '1g.10gb' && G.type == 'mig'", "is false"),
        ("G.profile == '1g.10gb' || G.type == 'mig'", "no such key: profile"),
        ("G.mig ? G.profile == '' : true", "is true"),
        ("G.index", "gives a int in place of true or false"),
        ("G.index / 0 == 1", "/ has no result for (int, int)"),
        ("9223372036854775807 + G.index > 0", "+ has no result"),
        ("M.isGreaterThan(quantity('lots'))", "\"lots\" is not a quantity"),
        ("G.type.matches('(')", "cannot use the pattern"),
        ("G.type.matches(G.type)", "a pattern that is not a literal"),
        ("G.type ==", "is not valid CEL"),
        ("devise.driver == 'x'", "uses the unknown variable devise"),
        ("url('https://a').getHost() == 'a'", "uses the function getHost, which berth cannot evaluate"),
        ("math.abs(G.index) == 3", "uses the function math.abs"),
    ];
    let device = h100();
    assert_all(cases.map(|(expression, words)| (expression, outcome(expression, &device), words)));
}

#[test]
fn no_selector_takes_long_or_much_memory() {
    let ten = "[0, 1, 2, 3, 4, 5, 6, 7, 8, 9]";
    let doubled = |first: &str, twice: &str, test: &str| {
        let binds = format!("cel.bind(a, {twice}, ").repeat(18);
        format!("cel.bind(a, {first}, {binds}{test}{})", ")".repeat(18))
    };
    let cases = [
        (format!("{}true{} || true", format!("{ten}.all(a, ").repeat(9), ")".repeat(9)), "limit of 2000 steps"),
        (doubled("'0123456789'", "a + a + a + a", "a == ''"), "limit of 2000 steps"),
        (doubled("[1]", "[a, a, a, a]", "a == a"), "limit of 2000 steps"),
        (doubled("'0123456789'", "a.replace('', a)", "a == ''"), "limit of 2000 steps"),
        (format!("1{} > 0", "+1".repeat(300)), "levels of"),
        (format!("{}true{}", "(".repeat(200), ")".repeat(200)), "levels of brackets"),
        (format!("'{}' == ''", "x".repeat(11_000)), "longer than 10240 bytes"),
        (vec!["G.index == 9"; 100].join(" || "), "is false"),
    ];
    let device = h100();
    assert_all(cases.map(|(expression, words)| (format!("{expression:.80}"), outcome(&expression, &device), words)));
}

#[test]
fn each_driver_s_way_to_say_where_a_device_lies_is_read() {
    let cases = [
        ("gpu.nvidia.com", json!({"resource.kubernetes.io/numaNode": {"int": 1}}), "Some(1) None None"),
        ("gpu.nvidia.com", json!({"resource.kubernetes.io/numaNode": {"ints": [2, 3]}}), "Some(2) None None"),
        ("gpu.nvidia.com", json!({"numa": {"int": 1}}), "Some(1) None None"),
        (
            "gpu.amd.com",
            json!({"numaNode": {"int": 1}, "pciBusID": {"string": "0000:3B:00.0"}}),
            r#"Some(1) Some("0000:3b:00.0")"#,
        ),
        (
            "dra.net",
            json!({"dra.net/numaNode": {"int": -1}, "dra.net/pciAddress": {"string": "0000:8c:00.0"}}),
            r#"None Some("0000:8c:00.0")"#,
        ),
        ("sriov.example.com", json!({"dra.net/numaNode": {"int": 0}}), "Some(0) None None"),
        ("dra.cpu", json!({"dra.cpu/numaNodeID": {"int": 3}}), "Some(3) None None"),
        (
            "gpu.intel.com",
            json!({"resource.kubernetes.io/pcieRoot": {"string": "pci0000:3a"}}),
            r#"None None Some("pci0000:3a")"#,
        ),
        ("gpu.intel.com", json!({"other.com/numaNode": {"int": 1}}), "None None None"),
    ];
    assert_all(cases.map(|(driver, attributes, words)| {
        let device = device(driver, json!({"attributes": attributes}));
        (attributes, format!("{:?} {:?} {:?}", device.numa_node, device.pci_address, device.pcie_root), words)
    }));
}
