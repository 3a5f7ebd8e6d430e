//! Masks secrets on a command line, since recordings get attached to bug reports.

const MASK: &str = "***";
const SECRET_WORDS: [&str; 12] = [
    "token",
    "secret",
    "password",
    "passwd",
    "pass",
    "pwd",
    "key",
    "apikey",
    "auth",
    "credential",
    "credentials",
    "signature",
];
const TOKEN_PREFIXES: [&str; 7] = ["hf_", "sk-", "ghp_", "gho_", "github_pat_", "xoxb-", "AKIA"];
const SHORTEST_TOKEN: usize = 20;

pub fn mask_secrets(arguments: &[String]) -> Vec<String> {
    let mut value_follows = false;
    let mut masked = Vec::new();
    for argument in arguments {
        if std::mem::take(&mut value_follows) && !argument.starts_with("--") {
            masked.push(MASK.to_owned());
        } else if argument.contains(char::is_whitespace) && !starts_with_secret(argument) {
            // A script, as in `sh -c '…'`.
            let words: Vec<_> = argument.split_whitespace().map(str::to_owned).collect();
            masked.push(mask_secrets(&words).join(" "));
        } else {
            value_follows = announces_secret(argument);
            masked.push(mask_word(argument));
        }
    }
    masked
}

fn starts_with_secret(argument: &str) -> bool {
    let name = argument.split_once('=').map_or("", |(name, _)| name);
    name.starts_with('-') && !name.contains(char::is_whitespace) && is_secret_name(name)
}

fn announces_secret(word: &str) -> bool {
    let is_flag = word.starts_with('-') && !word.contains('=');
    let is_label = word.ends_with(':');
    (is_flag || is_label) && is_secret_name(word) || word.eq_ignore_ascii_case("bearer")
}

fn is_secret_name(name: &str) -> bool {
    let name = name.to_ascii_lowercase();
    let mut words = name.split(|letter: char| !letter.is_ascii_alphabetic());
    words.any(|word| {
        SECRET_WORDS.contains(&word) || SECRET_WORDS[..3].iter().any(|end| word.ends_with(end))
    })
}

/// Names may nest, as in `--env=TOKEN=…`.
fn mask_word(word: &str) -> String {
    let mut kept = 0;
    for name in word.split_inclusive('=') {
        if !name.ends_with('=') || name.contains("://") {
            break;
        }
        kept += name.len();
        if is_secret_name(name) {
            return format!("{}{MASK}", &word[..kept]);
        }
    }
    format!("{}{}", &word[..kept], mask_value(&word[kept..]))
}

fn mask_value(value: &str) -> String {
    if let Some((scheme, rest)) = value.split_once("://") {
        return mask_url(scheme, rest);
    }
    let is_token = value.len() >= SHORTEST_TOKEN
        && !value.contains(['/', '.'])
        && TOKEN_PREFIXES
            .iter()
            .any(|prefix| value.starts_with(prefix));
    if is_token { MASK } else { value }.to_owned()
}

/// The user part and the query are where a URL carries credentials.
fn mask_url(scheme: &str, rest: &str) -> String {
    let (location, query) = match rest.split_once('?') {
        Some((location, _)) => (location, format!("?{MASK}")),
        None => (rest, String::new()),
    };
    match location.rsplit_once('@') {
        Some((_, host)) => format!("{scheme}://{MASK}@{host}{query}"),
        None => format!("{scheme}://{location}{query}"),
    }
}

#[cfg(test)]
mod tests {
    use super::mask_secrets;

    fn masked(arguments: &[&str]) -> String {
        let arguments: Vec<_> = arguments.iter().map(|&word| word.to_owned()).collect();
        mask_secrets(&arguments).join(" ")
    }

    #[test]
    fn secrets_are_masked_however_they_are_passed() {
        for arguments in [
            &["train.py", "--api-key", "hunter2"][..],
            &["train.py", "--hfToken=hunter2"],
            &["train.py", "--password=two words hunter2"],
            &["env", "AWS_SECRET_ACCESS_KEY=hunter2", "train.py"],
            &["launch", "--env=WANDB_API_KEY=hunter2"],
            &["train.py", "--db=postgres://me:hunter2@db/x"],
            &["train.py", "--data=https://host/x?a=1&sig=hunter2"],
            &["train.py", "https://host/x?a=1&sig=hunter2"],
            &["train.py", "hf_hunter2hunter2hunter2"],
            &["sh", "-c", "python train.py --token hunter2"],
            &["fetch", "-H", "Authorization: Bearer hunter2"],
        ] {
            assert!(!masked(arguments).contains("hunter2"), "{arguments:?}");
        }
    }

    #[test]
    fn ordinary_arguments_are_kept() {
        let arguments = [
            "train.py",
            "--tokenizer",
            "gpt2",
            "--max-tokens=9",
            "s3://b/k",
        ];
        assert_eq!(masked(&arguments), arguments.join(" "));
    }
}
