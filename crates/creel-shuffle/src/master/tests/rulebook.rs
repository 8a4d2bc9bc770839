use super::*;
use crate::master::rulebook::Rulebook;

const RULES: &str = "\u{feff}\
- level: SYSTEM\r
  config:
    celeborn.quota.user.diskFileCount: 10
  tags:
    fast: [a, 'b:1:2:3:4', 'c:1:2:3:5']
    large: [b, c]
- tenantId: 7
  level: TENANT
  config:
    celeborn.tags.tagsExpr: fast
  users:
    - name: free
      config:
        celeborn.tags.preferClientTagsExpr: true
        celeborn.quota.user.diskFileCount: 20
";

#[test]
fn a_user_inherits_from_its_tenant_the_system_and_the_settings() {
    let base = Settings::default().with("celeborn.quota.user.diskBytesWritten", "1k");
    let book = Rulebook::parse(RULES, &base).unwrap();
    let limit = |tenant, name| book.of(tenant, Some(name)).user;
    assert_eq!((limit("7", "free").files, limit("7", "free").bytes), (Some(20), Some(1024)));
    assert_eq!([limit("7", "other").files, limit("8", "free").files], [Some(10); 2]);

    let hosts = |tenant: &str, name: &str, asked| {
        let user = UserIdentifier { tenant: tenant.into(), name: name.into() };
        let has_tags = book.tag_filter(&user, asked).unwrap();
        String::from_iter(["a", "ab", "b", "c"].into_iter().filter(|host| has_tags(&address(host))))
    };
    assert_eq!(hosts("8", "any", "large"), "aabbc");
    assert_eq!(hosts("7", "other", "large"), "ab");
    assert_eq!(hosts("7", "free", "large, fast"), "b");
}

#[test]
fn a_faulty_file_is_refused_with_its_cause() {
    let doubling = (0..40).map(|n| format!("- &a{} [*a{n}, *a{n}]\n", n + 1));
    for (text, cause) in [
        ("level: SYSTEM".to_owned(), "the file must be a list"),
        ("- config: {}".into(), "`level: SYSTEM` or a `tenantId`"),
        ("- level: SYSTEM\n\tconfig:".into(), "found a tab"),
        (RULES.replace(": 20", ": many"), "celeborn.quota.user.diskFileCount"),
        (RULES.replace("[b, c]", "b"), "a tag's workers must be a list"),
        ("- ".repeat(10_000), "nested too deeply"),
        (format!("- &a0 x\n{}", String::from_iter(doubling)), "repeats too much"),
    ] {
        let problem = Rulebook::parse(&text, &Settings::default()).unwrap_err();
        assert!(problem.contains(cause), "{problem}");
    }
}
