//! Two build steps for [`Modules::work`](crate::modules::Modules::work).

use std::io::{Read, Seek, SeekFrom};
use std::path::Path;
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

use crate::Failure;
use crate::modules::Module;

const TIMEOUT: Duration = Duration::from_secs(600);
const KEPT_OUTPUT: u64 = 4000;

/// The step without `--build`. It builds nothing, and only refuses what could not be built.
pub fn check_version(module: &Module) -> Result<String, Failure> {
    let release = module.version.split(['-', '+']).next().unwrap_or_default();
    if release.split('.').map(|number| number.parse::<u64>().is_ok()).eq([true; 3]) {
        Ok("the version is exact; nothing was built, since there is no --build".into())
    } else {
        Err(format!("`{}` is not an exact version, such as 1.2.3", module.version).into())
    }
}

/// Gives the end of what the program wrote. Any exit code but 0 is a failure.
pub async fn with_program(program: &Path, module: &Module) -> Result<String, Failure> {
    let mut output = tempfile::tempfile()?;
    let mut command = Command::new(program);
    command.args([&module.environment, &module.name, &module.version]).env_remove("WEBTASKS_KEY");
    let child = command.stdin(Stdio::null()).stdout(output.try_clone()?).stderr(output.try_clone()?).spawn();
    let mut child = Running(child.map_err(|cause| format!("cannot run {}: {cause}", program.display()))?);
    let began = Instant::now();
    let status = loop {
        match child.0.try_wait()? {
            Some(status) => break status,
            None if began.elapsed() > TIMEOUT => return Err(format!("not done after {TIMEOUT:?}").into()),
            None => tokio::time::sleep(Duration::from_millis(50)).await,
        }
    };
    let mut end = Vec::new();
    output.seek(SeekFrom::Start(output.metadata()?.len().saturating_sub(KEPT_OUTPUT)))?;
    output.read_to_end(&mut end)?;
    let end = String::from_utf8_lossy(&end).trim().to_owned();
    if status.success() { Ok(end) } else { Err(format!("{status}: {end}").into()) }
}

/// A worker that loses its lease drops the step, and the program must stop with it.
struct Running(Child);

impl Drop for Running {
    fn drop(&mut self) {
        let _ = self.0.kill().and_then(|()| self.0.wait());
    }
}
