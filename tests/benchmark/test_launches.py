from benchmarks.speed.launches import count_launches

HLO = """
%fused (a: f32[]) -> f32[] {
  ROOT %copy.0 = f32[] copy(%a)
}
%condition.1 (a: (f32[])) -> pred[] {
  ROOT %compare = pred[] fusion(%a), kind=kLoop, calls=%fused
}
%pack (a: (f32[])) -> (f32[]) {
  %dot = (f32[2]{0}, s8[4]{0}) custom-call(%a), custom_call_target="__cublas$gemm"
  ROOT %copy.1 = f32[] copy(%dot)
}
%step (a: (f32[])) -> (f32[]) {
  %add = f32[] fusion(%a), kind=kLoop, calls=%fused
  %view = f32[] bitcast(%add)
  ROOT %while.1 = (f32[]) while(%view), condition=%condition.1, body=%pack
}
ENTRY %main (a: f32[]) -> f32[] {
  %branch = f32[] conditional(%a, %a, %a), branch_computations={%condition.1, %pack}
  ROOT %while.2 = (f32[]) while(%a), condition=%condition.1, body=%step, backend_config={"known_trip_count":{"n":"8"}}
}
"""


def test_static_loops_are_multiplied_out_and_data_dependent_loops_are_counted_separately():
    expected = {"launches": 2 + 8 * 2, "host_syncs": 1 + 8, "loop_launches": 8 * 3, "loop_host_syncs": 8}
    assert count_launches(HLO) == expected
