"""The order and grouping of the commands in the menu bar."""

from PySide6.QtWidgets import QMenu, QMenuBar

from thunderloom_app.views.commands import Command, Commands, Submenu

_C, _S = Command, Submenu
_MENUS: dict[str, list[list[Command | Submenu]]] = {
    "File": [
        [_C.NEW_CHAT],
        [_C.IMPORT_CHATS, _C.EXPORT_CHAT, _C.EXPORT_CHATS],
        [_C.EXPORT_METRICS, _C.EXPORT_DIAGNOSTICS],
        [_C.SETTINGS, _C.INSTALL_COMMAND],
        [_C.CLOSE, _C.STOP_AND_QUIT, _C.QUIT],
    ],
    "Edit": [[_C.UNDO, _C.REDO], [_C.CUT, _C.COPY, _C.PASTE, _C.SELECT_ALL]],
    "View": [
        [
            _C.SHOW_PLACEMENT,
            _C.SHOW_CLUSTER,
            _C.SHOW_MODELS,
            _C.SHOW_PLANNER,
            _C.SHOW_API,
            _C.SHOW_ACTIVITY,
        ],
        [_C.SHOW_CHAT, _C.FILL_WINDOW],
        [_C.COMPARE, _S.LATENCY_PLOT, _S.LINK_PLOT, _C.PAUSE_PLOTS, _C.WHOLE_HISTORY],
    ],
    "Plan": [
        [_S.MODEL, _S.STRATEGY, _S.CONTEXT, _S.CONCURRENCY, _C.TUNING],
        [_C.AUTO_PLACE, _S.GOAL, _C.SPREAD, _C.PREDICTED_SPEED],
        [_C.FIND_FASTEST, _C.MEASURE_MACS, _C.CANCEL_MEASURING, _C.FORGET_MEASUREMENTS],
        [_C.NEXT_STAGE, _C.SELECT_LAYERS, _S.MOVE, _S.SHARE, _C.PIN, _C.UNPIN],
        [_C.BOUNDARY_LEFT, _C.BOUNDARY_RIGHT, _C.SET_SHARES, _S.REMOVE],
        [_C.SAVE_PLAN, _S.SAVED_PLANS, _C.COPY_PLAN, _C.REVERT],
        [_C.APPLY, _C.STOP_MODEL, _C.BENCHMARK, _C.FOLLOW_ADVICE],
        [_C.USE_IMPROVEMENTS],
    ],
    "Cluster": [
        [_C.ADD_MAC, _C.SET_UP, _C.MEASURE_LINKS, _S.TRUSTED_NETWORK, _C.ADVISE_CABLING],
        [_C.FREE_MAC, _C.SHARE_MAC, _S.SHARING],
        [_S.ROLE, _S.DEVICE, _C.MEMORY_LIMIT, _S.MAC_SETTINGS, _C.UNPAIR],
        [_C.PROFILE, _C.CANCEL_PROFILE],
        [_C.START_AGENT],
    ],
    "Models": [
        [_C.FIND_MODEL, _C.MODEL_FOLDER, _C.STORED_MODELS, _C.STORAGE, _C.ONLY_FITTING],
        [_C.USE_MODEL, _C.DOWNLOAD, _S.DOWNLOAD_TO, _C.UPDATE_MODEL, _C.DELETE_MODEL],
        [_C.PAUSE_DOWNLOADS, _C.RESUME_DOWNLOADS, _C.CANCEL_DOWNLOADS],
        [_S.MOVE_STORE, _C.KEEP_WHOLE, _C.PRUNE, _C.HUB_TOKEN, _C.FORGET_TOKEN],
    ],
    "Planner": [
        [_S.READY_MADE, _C.OPEN_CLUSTER, _C.SAVE_CLUSTER],
        [_S.ADD_SIMULATED, _S.REMOVE_SIMULATED, _S.LINK, _S.TOPOLOGY, _C.RAISE_GPU_LIMIT],
        [_S.BITS],
    ],
    "Chat": [
        [_C.SEND, _C.ATTACH, _C.STOP_REPLY, _C.CONTINUE_REPLY, _C.REGENERATE, _C.COPY_REPLY],
        [_C.EDIT_MESSAGE, _C.DELETE_MESSAGE, _C.PREVIOUS_VERSION, _C.NEXT_VERSION],
        [_S.CHAT_MODEL, _S.CHAT_PRESET, _C.CHAT_SETTINGS],
        [_C.LENGTHEN_CONTEXT, _C.LEAVE_OUT, _C.INCLUDE_ALL],
        [_C.HISTORY, _C.RENAME_CHAT, _C.PIN_CHAT, _C.DELETE_CHAT, _C.UNDO_DELETE],
    ],
    "API": [
        [_C.SERVE_API, _C.ALLOW_NETWORK, _C.API_PORT, _C.API_ORIGINS, _S.DEFAULT_MODEL],
        [_C.LOAD_ON_DEMAND, _S.IDLE_UNLOAD, _S.UNLOAD],
        [_C.NEW_KEY, _C.REMOVE_KEY],
        [_C.COPY_ADDRESS, _C.COPY_KEY, _S.AGENT_SETTINGS],
    ],
    "Window": [[_C.MINIMISE, _C.ZOOM, _C.RESET_LAYOUT], [_C.SHOW_WINDOW]],
    "Help": [[_C.MANUAL, _C.WELCOME, _C.SELF_TEST, _C.SHOW_LOGS, _C.ABOUT]],
}


def build_menus(bar: QMenuBar, commands: Commands) -> None:
    for title, groups in _MENUS.items():
        menu = QMenu(title, bar)
        bar.addMenu(menu)
        for group in groups:
            commands.add_to(menu, *group)
