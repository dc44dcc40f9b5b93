"""Scripts what the reviewing models find."""

import json

from tests.support.scripted_anthropic import call

SUMMARY = "One thing is off."


def found(title, priority=1, file="src/cart.py", lines=(2, 2), body="The evidence."):
    place = {"file": file, "lineStart": lines[0], "lineEnd": lines[1]}
    return {"title": title, "body": body, "priority": priority, **place}


def codex_finds(world, *findings):
    """In the form that Codex asks its model for."""
    listed = [
        {
            "title": f"[P{each['priority']}] {each['title']}",
            "body": each["body"],
            "priority": each["priority"],
            "confidence_score": 0.9,
            "code_location": {
                "absolute_file_path": str(world.project / each["file"]),
                "line_range": {"start": each["lineStart"], "end": each["lineEnd"]},
            },
        }
        for each in findings
    ]
    verdict = {"overall_correctness": "patch is incorrect", "overall_explanation": SUMMARY}
    answer = {"findings": listed, "overall_confidence_score": 0.9, **verdict}
    world.openai.script.append(f"@final {json.dumps(answer)}")


def claude_finds(world, *findings):
    answer = call("StructuredOutput", summary=SUMMARY, findings=findings)
    world.anthropic.play(answer, {"text": "done"})
