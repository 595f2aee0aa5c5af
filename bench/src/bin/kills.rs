//! Kills hame 200 times at seeded moments, and fails if a finished step is lost or an effect repeated.
//!
//! usage: kills [KILLS] [SEED]

#![allow(clippy::print_stdout, reason = "a benchmark's report")]

fn main() -> anyhow::Result<()> {
    let number = |position, default| std::env::args().nth(position).map_or(Ok(default), |text| text.parse::<usize>());
    let hame = std::env::current_exe()?.with_file_name("hame");
    let tally = hame_bench::kills::campaign(&hame, number(1, 200)?, number(2, 1)? as u64)?;
    println!("{} kills in {} turns of a scripted model: nothing lost, nothing repeated", tally.kills, tally.turns);
    println!("{} calls, {} of them interrupted; {} compactions", tally.calls, tally.interrupted, tally.summaries);
    println!("{} results reported by a process, all in the record", tally.reported);
    Ok(())
}
