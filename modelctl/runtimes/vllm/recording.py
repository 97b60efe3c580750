"""What a launch of vLLM needs to record how its responses end."""

from modelctl.runtimes.additions import Additions, LaunchContext


def recording(context: LaunchContext) -> Additions:
    logger = {"modelctl_recorder": "modelctl.plugin.recorder_stats:RecordFinished"}
    return Additions(
        appended={"middleware": ["modelctl.plugin.recorder_middleware.RecordEndings"]},
        env={
            "MODELCTL_RECORD_DIR": str(context.state_dir),
            "MODELCTL_SETTINGS_ID": context.settings_id,
        },
        entry_points={"vllm.stat_logger_plugins": logger},
    )
