//! A report as text, and as one page that needs nothing else.

use super::figures::{Group, Launches, Report};

const MAX_ROWS: usize = 15;
const STYLE: &str = ":root{color-scheme:light dark;font:15px/1.45 system-ui,sans-serif}\
    body{max-width:70em;margin:auto;padding:1em}div{overflow:auto}table{border-collapse:collapse;width:100%}\
    th,td{text-align:left;padding:.3em 1em .3em 0;border-bottom:1px solid #8884;overflow-wrap:break-word}\
    svg{width:12em;height:.9em}.whole{fill:#d9902f}.part{fill:#2a7fdc}";

struct Table {
    title: &'static str,
    /// The first is the heading.
    rows: Vec<[String; 4]>,
    /// For each other row, the lengths of a bar and of the part of it that is used.
    bars: Vec<(f64, f64)>,
}

fn lead(report: &Report, period: &str) -> Vec<String> {
    let Group { granted_gb_hours: granted, peak_gb_hours: peak, .. } = report.total;
    let mut lines = vec![
        format!(
            "The containers that ended on creel's nodes in the last {period} were granted {granted:.1} GB-hours, and used at most {peak:.1}."
        ),
        format!(
            "Overcommit could fit about {:.1} times as much in the same memory.",
            report.overcommit_gain
        ),
        format!("Observe mode would have killed {} containers.", report.observed_kills),
    ];
    lines.extend(
        (!report.silent.is_empty())
            .then(|| format!("These nodes are missing: {}", report.silent.join("; "))),
    );
    lines
}

fn tables(report: &Report) -> Vec<Table> {
    let table = |title, heading: [&str; 4], rows: Vec<([String; 4], (f64, f64))>| {
        let (rows, bars): (Vec<_>, _) = rows.into_iter().take(MAX_ROWS).unzip();
        Table { title, rows: [vec![heading.map(String::from)], rows].concat(), bars }
    };
    let group = |it: &Group| {
        let saving = it
            .saving
            .as_ref()
            .map(|it| format!("{} in {} frees {:.1}", it.settings, it.job, it.gb_hours));
        let cells = [
            it.name.clone(),
            format!("{:.1}", it.granted_gb_hours),
            format!("{:.1}", it.peak_gb_hours),
            saving.unwrap_or_default(),
        ];
        (cells, (it.granted_gb_hours, it.peak_gb_hours))
    };
    let groups = |title, name, groups: &[Group]| {
        table(
            title,
            [name, "GRANTED", "AT PEAK", "BEST SETTING"],
            groups.iter().map(group).collect(),
        )
    };
    let failure = |(cause, count): &(String, u64)| {
        ([cause.clone(), count.to_string(), String::new(), String::new()], (*count as f64, 0.0))
    };
    let side = |(name, it): (&str, &Option<Launches>)| {
        let it = it.as_ref().filter(|it| it.nodes > 0)?;
        let share = 100.0 * it.failed as f64 / it.launched.max(1) as f64;
        let launch = it.mean_launch_ms.map_or("-".into(), |ms| format!("{ms:.0} ms"));
        Some((
            [
                format!("{name} ({})", it.nodes),
                it.launched.to_string(),
                format!("{} ({share:.1}%)", it.failed),
                launch,
            ],
            (share, 0.0),
        ))
    };
    let sides = [("creel", &report.creel), ("Java", &report.java)].into_iter().filter_map(side);
    let mut tables = vec![
        groups("GB-hours by user, most unused first", "USER", &report.by_user),
        groups("By queue", "QUEUE", &report.by_queue),
        groups("By job", "NAME", &report.by_name),
        table(
            "Failures",
            ["A CONTAINER", "TIMES", "", ""],
            report.failures.iter().map(failure).collect(),
        ),
        table(
            "Each kind of node, since its daemons started",
            ["NODES", "LAUNCHED", "FAILED", "LAUNCH TIME"],
            sides.collect(),
        ),
    ];
    tables.retain(|table| !table.bars.is_empty());
    tables
}

pub fn text(report: &Report, period: &str) -> String {
    let one_line = |row: [String; 4]| row.map(|cell| cell.replace('\n', " "));
    let tables = tables(report).into_iter().map(|it| {
        format!("\n{}\n{}", it.title, creel_model::table(it.rows.into_iter().map(one_line)))
    });
    lead(report, period).join("\n") + "\n" + &String::from_iter(tables)
}

pub fn html(report: &Report, period: &str) -> String {
    let mut page = format!(
        "<!doctype html><html lang=en><meta charset=utf-8><meta name=viewport content=\"width=device-width\">\
         <meta http-equiv=Content-Security-Policy content=\"default-src 'none'; style-src 'unsafe-inline'\">\
         <title>creel report</title><style>{STYLE}</style><h1>creel report</h1>"
    );
    page.extend(lead(report, period).iter().map(|line| format!("<p>{}</p>", escape(line))));
    for Table { title, rows, bars } in tables(report) {
        let cells = |tag, row: &[String; 4]| {
            String::from_iter(row.iter().map(|it| format!("<{tag}>{}", escape(it))))
        };
        let longest =
            bars.iter().map(|(whole, part)| whole.max(*part)).fold(f64::MIN_POSITIVE, f64::max);
        page += &format!("<h2>{title}</h2><div><table><tr>{}<th>", cells("th", &rows[0]));
        for (row, (whole, part)) in rows[1..].iter().zip(bars) {
            let bar = |class, length: f64| {
                format!("<rect class={class} width={:.1}% height=100% />", 100.0 * length / longest)
            };
            page += &format!(
                "<tr>{}<td><svg aria-hidden=true>{}{}</svg>",
                cells("td", row),
                bar("whole", whole),
                bar("part", part)
            );
        }
        page += "</table></div>";
    }
    page
}

fn escape(text: &str) -> String {
    text.replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;")
}
