-- Made-up entries, as format 1 stores them. Never edit this: users have such files.
PRAGMA application_id = 1212961870;
PRAGMA user_version = 1;
BEGIN TRANSACTION;
CREATE TABLE tunings (id INTEGER PRIMARY KEY AUTOINCREMENT, tool, kernel, arch, source_hash, compute_units, version, dtypes, shape, supports_split_k, entry, UNIQUE (tool, kernel, arch, source_hash, compute_units, version, dtypes, shape, supports_split_k));
INSERT INTO "tunings" VALUES(1,'triton','matmul','gfx950','0000000000000000000000000000000000000000000000000000000000000000','256','3.6.0','{"a": "bfloat16", "c": "bfloat16"}','{"constants": {}, "guard": ["32 < M <= 64"], "sizes": {"a": [64, 512]}}',1,'{"tool":"triton","problem":{"kernel":"matmul","source_hash":"0000000000000000000000000000000000000000000000000000000000000000","arch":"gfx950","compute_units":256,"triton":"3.6.0","dtypes":{"a":"bfloat16","c":"bfloat16"},"shape":{"sizes":{"a":[64,512]},"constants":{},"guard":["32 < M <= 64"]},"output_dtypes":["bfloat16"],"has_linear_epilogue":true},"shipped":{"BLOCK":16},"winner":{"BLOCK":64,"fold.as":"loop","fold.masked":true},"speedup":2.0,"nearest_miss":null,"is_complete":true,"measured_at":"2026-01-01T00:00:00Z"}');
INSERT INTO "tunings" VALUES(2,'rocmlir','gemm','gfx942','','304/8','','f32','-t f32 -m 1 -n 2 -k 3',1,'{"tool":"rocmlir","arch":"gfx942","compute_units":"304","chiplets":"8","operation":"gemm","arguments":"-t f32 -m 1 -n 2 -k 3","output_dtype":"f32","has_linear_epilogue":true,"stated_split_k":null,"config":"v4:1,2","rest":[]}');
DELETE FROM "sqlite_sequence";
INSERT INTO "sqlite_sequence" VALUES('tunings',2);
COMMIT;
