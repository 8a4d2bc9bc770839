//! The same folders, read by creel and by Hadoop's own `Configuration`.

use std::fs;

use creel_testkit::{Scratch, java, needs_peer, peers};
use serde_json::{Map, Value};

use crate::{ENVIRONMENT, check, property, site};

type Case = (&'static str, Vec<(&'static str, Vec<u8>)>);

fn yarn_site(name: &'static str, text: impl Into<Vec<u8>>) -> Case {
    (name, vec![("yarn-site.xml", text.into())])
}

fn including(body: &str) -> Vec<u8> {
    format!("<configuration xmlns:xi='http://www.w3.org/2001/XInclude'>{body}</configuration>")
        .into()
}

fn utf16(text: &str, to_bytes: fn(u16) -> [u8; 2]) -> Vec<u8> {
    format!("\u{FEFF}<?xml version='1.0' encoding='UTF-16'?>{text}")
        .encode_utf16()
        .flat_map(to_bytes)
        .collect()
}

fn chain(length: usize) -> String {
    let links = (0..length).map(|n| property(&format!("k{n}"), &format!("${{k{}}}", n + 1)));
    site(&(links.collect::<String>() + &property(&format!("k{length}"), "end")))
}

fn cases() -> Vec<Case> {
    let accented = site(&property("a", "caf\u{e9}"));
    let latin1 = format!("<?xml version='1.0' encoding='ISO-8859-1'?>{accented}");
    let gbk = b"<?xml version=\"1.0\" encoding=\"GBK\"?><configuration><!-- \xc4\xda\xb4\xe6 -->\
        <property><name>a</name><value>\xc4\xda</value></property></configuration>";
    vec![
        yarn_site("padded", site(&(property("\n a ", "\n  1\t") + &property("b", " ")))),
        yarn_site(
            "duplicates",
            site(&(property("a", "1") + &property("a", "2") + &property("a", ""))),
        ),
        yarn_site(
            "markup",
            site(
                &[
                    property("a", "1<!-- was 2 -->0"),
                    property("b", "<![CDATA[x < y]]> &amp; &#122;"),
                    format!("<!-- {} -->", property("c", "3")),
                    "<property name='d' value='4'/><property><value>nameless</value></property>"
                        .into(),
                    "<property><name>e</name><description>no value</description></property>".into(),
                    "<property><value>5</value><name>f</name><value>6</value></property>".into(),
                    site(&property("g", "nested")),
                ]
                .concat(),
            ),
        ),
        yarn_site(
            "entities",
            format!(
                "<!DOCTYPE configuration [<!ENTITY rm 'rm1'>]>{}",
                site(&property("a", "&rm;:80"))
            ),
        ),
        yarn_site(
            "references",
            site(
                &[
                    ("a", "1"),
                    ("b", "${a}${a}"),
                    ("c", "${k${a}}"),
                    ("k1", "inner"),
                    ("d", "${a} ${unset} ${a}"),
                    ("e", "${a}${e}"),
                    ("f", "$a ${} ${a b} $${a} ${a"),
                    ("g", "${env.RACK} ${env.BLANK:-x} ${env.BLANK-y}. ${env.NONE-z} ${env.NONE}"),
                    ("h", "/home/${user.name}"),
                    ("user.name", "loses to Java's own property"),
                ]
                .map(|(key, value)| property(key, value))
                .concat(),
            ),
        ),
        yarn_site("deep", chain(19)),
        yarn_site("too-deep", chain(20)),
        yarn_site("loop", site(&(property("a", "${b}") + &property("b", "${a}")))),
        yarn_site(
            "bom-crlf",
            format!("\u{FEFF}{}", site(&property("a", "1\n2"))).replace('\n', "\r\n"),
        ),
        yarn_site("utf-16le", utf16(&accented, u16::to_le_bytes)),
        yarn_site("utf-16be", utf16(&accented, u16::to_be_bytes)),
        yarn_site("latin-1", latin1.chars().map(|c| u8::try_from(c).unwrap()).collect::<Vec<_>>()),
        yarn_site("gbk", gbk),
        yarn_site("unclosed", "<configuration><property></configuration>"),
        yarn_site("bare-ampersand", site(&property("a", "x&y"))),
        yarn_site("missing-include", including("<xi:include href='absent.xml'/>")),
        (
            "final",
            vec![
                (
                    "core-site.xml",
                    site(
                        "<property><name>a</name><value>1</value><final>true</final></property>\
                <property><name>b</name><final>true</final></property>\
                <property name='c' value='1' final='true'/>\
                <property><name>d</name><value>1</value><final> TRUE </final></property>",
                    )
                    .into(),
                ),
                (
                    "yarn-site.xml",
                    site(&["a", "b", "c", "d"].map(|key| property(key, "2")).concat()).into(),
                ),
            ],
        ),
        (
            "includes",
            vec![
                (
                    "yarn-site.xml",
                    including(&format!(
                        "{}<xi:include href='more/one.xml'/>{}\
                 <xi:include href='absent.xml'><xi:fallback>{}</xi:fallback></xi:include>\
                 <xi:include href='three.xml'><xi:fallback>{}</xi:fallback></xi:include>",
                        property("a", "before"),
                        property("b", "after"),
                        property("c", "fallback"),
                        property("e", "unused fallback"),
                    )),
                ),
                (
                    "more/one.xml",
                    including(&(property("a", "1") + "<xi:include href='more/two.xml'/>")),
                ),
                ("more/two.xml", site(&(property("b", "2") + &property("d", "2"))).into()),
                ("three.xml", property("f", "a property as the root").into()),
            ],
        ),
        (
            "celeborn",
            vec![(
                "celeborn-defaults.conf",
                "# note\r\n! note\\\n  a  1 \r\nb=2 # kept\n\
            c : 3\nd x,\\\n    y\ne\\ f\\:g = \\u00e9\\t\\\\\nh\na == 4\ni caf\u{e9}\\"
                    .into(),
            )],
        ),
    ]
}

#[test]
fn creel_resolves_what_hadoop_resolves_and_refuses_what_it_refuses() {
    let hadoop = needs_peer!(peers::HADOOP);
    let scratch = Scratch::new();
    let cases = cases();
    for (name, files) in &cases {
        files
            .iter()
            .for_each(|(file, bytes)| drop(scratch.write(&format!("{name}/{file}"), bytes)));
    }
    let mut java = java::driver(&["settings/ResolveSettings.java"], &[hadoop.classpath()]);
    let java = java.args(cases.iter().map(|(name, _)| scratch.join(name))).envs(ENVIRONMENT);
    let java = java.output().unwrap();
    assert!(java.status.success(), "{}", String::from_utf8_lossy(&java.stderr));

    let mut refused = Vec::new();
    for (name, _) in cases {
        let folder = scratch.join(name);
        let expected = fs::read(folder.join("expected.json")).unwrap();
        let checked = check(&folder, &[]);
        let Value::Object(expected) = serde_json::from_slice(&expected).unwrap() else {
            let said = checked.error() + &String::from_utf8_lossy(&checked.0.stdout);
            assert!(
                !checked.0.status.success() && said.contains("yarn-site.xml:"),
                "{name}: {said}"
            );
            refused.push(name);
            continue;
        };
        let report = checked.report();
        let settings = report["settings"].as_array().unwrap().iter();
        let resolved: Map<_, _> =
            settings.map(|s| (s["key"].as_str().unwrap().to_owned(), s["value"].clone())).collect();
        assert_eq!(resolved, expected, "{name}");
    }
    assert_eq!(refused, ["too-deep", "loop", "unclosed", "bare-ampersand", "missing-include"]);
}
