"""What a launch of vLLM needs to record how its responses end."""

from modelctl.runtimes.extras import LaunchContext, LaunchExtras

FOLLOW_RUNS = "modelctl.plugin.recorder_runs.FollowRuns"
"""Must be the outermost middleware, so that no other sees a run's prefix."""


def recording(context: LaunchContext) -> LaunchExtras:
    logger = {"modelctl_recorder": "modelctl.plugin.recorder_stats:RecordFinished"}
    return LaunchExtras(
        appended={"middleware": ["modelctl.plugin.recorder_middleware.RecordEndings"]},
        env={
            "MODELCTL_RECORD_DIR": str(context.state_dir),
            "MODELCTL_SETTINGS_ID": context.settings_id,
        },
        entry_points={"vllm.stat_logger_plugins": logger},
    )
